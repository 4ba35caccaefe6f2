#include <unistd.h>

#include <iostream>

#include "ctl/run.hpp"
#include "rdma/driver.hpp"

int main(int argc, char** argv) {
    nvmeofd::rdma::allow_destroy_after_removal();
    return nvmeofd::ctl::run({argv + 1, argv + argc}, {std::cout, std::cerr, isatty(STDOUT_FILENO) == 1});
}
