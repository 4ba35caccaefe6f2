nvmeofd_test(config_test
    SOURCES diff_test.cpp fields_test.cpp gateways_test.cpp import_nvmet_test.cpp import_spdk_test.cpp
            load_test.cpp parse_test.cpp pools_test.cpp schema_generator.cpp schema_test.cpp values_test.cpp
    LIBRARIES nvmeofd_config nlohmann_json::nlohmann_json)

# Debian's own Python, which has python3-jsonschema.
add_test(NAME Schema.AgreesWithTheCasesAndExamples
    COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_schema.py)
set_tests_properties(Schema.AgreesWithTheCasesAndExamples PROPERTIES LABELS unit TIMEOUT 60)
