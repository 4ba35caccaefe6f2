# Designated initialisers leave out fields on purpose, hence the one warning that is off.
add_compile_options(-Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC also counts a constructor parameter that is named after its member as shadowing.
    add_compile_options(-Wno-shadow -Wshadow=local)
    if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
        add_compile_options(-Wno-restrict) # false alarms inside std::string: GCC bug 105329
    endif()
endif()
if(NVMEOFD_WERROR)
    add_compile_options(-Werror)
endif()
if(NVMEOFD_SANITIZE)
    add_compile_options(-fsanitize=${NVMEOFD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${NVMEOFD_SANITIZE})
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# Programs name the verbs libraries themselves, which can put them ahead of the layer that calls them.
add_link_options(LINKER:--no-as-needed)
if(NOT NVMEOFD_SANITIZE)
    # A layer is one object file, and the kernel maps a program's unused code along with its neighbours.
    add_compile_options(-ffunction-sections)
    add_link_options(LINKER:--gc-sections)
endif()
