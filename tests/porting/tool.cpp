// Throws from the program, from a header of the library and from the library itself.
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

struct Noisy {
    ~Noisy() { std::cout << "unwound "; }
};

int main(int argc, char **argv) {
    try {
        Noisy noisy;
        throw std::runtime_error("own ");
    } catch (const std::exception &error) {
        std::cout << error.what();
    }
    try {
        std::cout << std::vector<int>(1).at(argc);
    } catch (const std::out_of_range &) {
        std::cout << "range ";
    }
    try {
        std::cout << std::stoi(argv[1]);
    } catch (const std::invalid_argument &) {
        std::cout << "number";
    }
}
