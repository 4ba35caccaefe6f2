#include <unistd.h>

#include <iostream>

#include "daemon/ctl/run.hpp"

int main(int argc, char** argv) {
    return nvmeofd::ctl::run({argv + 1, argv + argc}, {std::cout, std::cerr, isatty(STDOUT_FILENO) == 1});
}
