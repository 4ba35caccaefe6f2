# Configures servers on which nvmeofd is installed and running. See docs/recipes.md.
#
#   ansible-playbook -i INVENTORY nvmeofd.yml [--check]
- name: Serve disks with nvmeofd
  hosts: nvmeofd
  become: true
  gather_facts: false

  vars:
    nvmeofd_config_file: /etc/nvmeofd/config.json
    # The main file, as in nvmeofd.json(5).
    nvmeofd_config:
      listeners:
        - address: 192.0.2.1
    # `size` creates or grows a file. `settings` are for `nvmeofctl set disk`. Both are optional.
    nvmeofd_disks:
      - path: /dev/vg0/db
        subsystem: nqn.2026-12.io.example:disks
        hosts: [nqn.2026-12.io.example:host1]
        settings: [qos.iops=5000]
    nvmeofctl_options: "{{ ['--json'] + (['--dry-run'] if ansible_check_mode else []) }}"

  tasks:
    - name: Install the main file
      ansible.builtin.copy:
        content: "{{ nvmeofd_config | to_nice_json }}\n"
        dest: "{{ nvmeofd_config_file }}"
        mode: "0600"
        validate: nvmeofd --check --candidate %s
      notify: Reload nvmeofd

    # Without a listener in force, `export` would add one on every address.
    - name: Put it in force
      ansible.builtin.meta: flush_handlers

    - name: Export the disks
      ansible.builtin.command:
        argv: >-
          {{ ['nvmeofctl', 'export', item.path, '--subsystem', item.subsystem]
             + item.hosts | map('regex_replace', '^', '--host=') | list
             + (['--size', item.size] if 'size' in item else [])
             + nvmeofctl_options }}
      loop: "{{ nvmeofd_disks }}"
      loop_control:
        label: "{{ item.path }}"
      check_mode: false # --dry-run takes its place
      register: exported
      changed_when: exported.rc == 0 and (exported.stdout | from_json).changed

    - name: Apply their settings
      ansible.builtin.command:
        argv: "{{ ['nvmeofctl', 'set', 'disk', export.item.path] + export.item.settings + nvmeofctl_options }}"
      loop: "{{ exported.results }}"
      loop_control:
        loop_var: export
        label: "{{ export.item.path }}"
      when:
        - export.item.settings | default([]) | length > 0
        # After a dry run of `export`, there may be no such disk yet.
        - not (ansible_check_mode and export.changed)
      check_mode: false
      register: applied
      changed_when: applied.rc == 0 and (applied.stdout | from_json).changed

  handlers:
    # This is what `systemctl reload` runs, but here a refusal's reasons reach Ansible's output.
    - name: Reload nvmeofd
      ansible.builtin.command: nvmeofctl reload
      changed_when: true
