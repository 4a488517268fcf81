// Continues a list of token ids, and prints each new id as it arrives:
//
//   generate FOLDER 504 3575 282 4649 314
//
// With --random-weights before FOLDER, a config.json is enough.
#include <onekernel/engine.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool random_weights = std::erase(arguments, "--random-weights") > 0;
  if (arguments.empty()) {
    std::cerr << "usage: generate [--random-weights] FOLDER ID...\n";
    return 2;
  }
  std::vector<std::int32_t> prompt;
  for (std::size_t i = 1; i < arguments.size(); ++i) prompt.push_back(std::stoi(arguments[i]));

  onekernel::Engine engine(arguments[0],
                           {.random_weights = random_weights,
                            .on_notice = [](const std::string& line) { std::cerr << line << '\n'; }});
  const onekernel::Completion done =
      engine.generate(prompt, {.max_tokens = 32, .temperature = 0}, [](std::int32_t id) {
        std::cout << id << ' ' << std::flush;
        return true;
      });
  std::cout << '\n' << done.token_ids.size() << " tokens from " << done.launches << " launch\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
