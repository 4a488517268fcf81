// The readers of JSON and safetensors, on sound files and damaged ones.
#include <fmt/format.h>
#include <sys/stat.h>

#include <random>
#include <thread>

#include "base/convert.h"
#include "folder.h"
#include "models/printable.h"
#include "models/safetensors.h"
#include "onekernel/error.h"

namespace onekernel::test {
namespace {

using namespace std::string_literals;

TEST(Printable, KeepsTextAndEscapesWhatWouldDisturbATerminal) {
  EXPECT_EQ(printable("modèle 模型 🙂"), "modèle 模型 🙂");
  EXPECT_EQ(printable("a\n\x1b[2J\x7f"), R"(a\x0a\x1b[2J\x7f)");
  EXPECT_EQ(printable("\xc2\x9b \xff \xed\xa0\x80 \xe6\xa8"), R"(\xc2\x9b \xff \xed\xa0\x80 \xe6\xa8)");
  EXPECT_LT(printable(std::string(100'000, 'x')).size(), 400U);
}

TEST(JsonFile, ABomAndCrlfChangeNothing) {
  EXPECT_EQ(Folder("\xEF\xBB\xBF\r\n" + tiny_config() + "\r\n").load_random().vocab_size, 50);
}

TEST(JsonFile, WhatIsNotAJsonObjectWithinTheLimitsIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not valid JSON"},
      {tiny_config().substr(0, 40), "not valid JSON"},
      {tiny_config() + "}", "not valid JSON"},
      {tiny_config() + "\0 hidden"s, "zero byte"},
      {tiny_config(R"("rope_theta": 1e999)"), "not valid JSON"},
      {"{\"name\": \"\xff\n\"}", "not valid JSON"},
      {"[]", "must hold a JSON object"},
      {std::string(100'000, '['), "nested more than"},
      {std::string(3'000'000, ','), "values"},
      {std::string(5'000'000, ' '), "the limit is"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {tiny_config(R"("model_type": "a\nb\u001b", "architectures": ["c\nd"])"), "is not supported"},
  };
  for (const auto& [text, words] : cases) EXPECT_TRUE(Folder(text).is_refused({"config.json", words}));
}

TEST(JsonFile, ANamedPipeIsRefusedWithoutWaitingForIt) {
  const Folder folder;
  ASSERT_EQ(::mkfifo((folder.path() / "generation_config.json").c_str(), 0600), 0);
  EXPECT_TRUE(folder.is_refused({"generation_config.json", "not a regular file"}));
}

TEST(Safetensors, ReadsAnyRangeInAnyDtypeFromSeveralThreads) {
  std::vector<float> values(200'000);  // several of the reader's chunks
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  const Folder folder;
  folder.write({{"bfloat16", {{200'000}, values, DType::bfloat16}},
                {"float16", {{200'000}, values, DType::float16}},
                {"float32", {{200'000}, values, DType::float32}}});
  const StoredTensors tensors = read_safetensors(folder.path() / "model.safetensors");
  ASSERT_EQ(tensors.size(), 3U);

  std::vector<std::jthread> threads;
  for (const auto& entry : tensors)
    for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32})
      threads.emplace_back([&, dtype] {
        const std::int64_t first = 1001;
        const std::int64_t count = std::ssize(values) - first;
        std::vector<std::byte> got(count * size_of(dtype));
        std::vector<std::byte> want(got.size());
        read_elements(entry.second, first, dtype, got);
        convert(values.data() + first, DType::float32, want.data(), dtype, count);
        EXPECT_TRUE(got == want) << entry.first << " as " << name_of(dtype);
        EXPECT_THROW(read_elements(entry.second, first + 1, dtype, got), InternalError);
      });
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& format = "F32") {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, format, shape,
                     offsets);
}

std::string file_of(const std::string& entries, int data_bytes) {
  return safetensors_file(fmt::format("{{{}}}  ", entries), std::string(data_bytes, '\0'));
}

TEST(Safetensors, TensorsMayBeUnalignedEmptyOrOutOfOrder) {
  const Folder folder;
  const std::string header = fmt::format("{{{}, {}, {}}}", entry("a", "", "1, 5"),
                                         entry("b", "1", "0, 1", "BOOL"), entry("c", "0, 7", "1, 1"));
  folder.write("file", safetensors_file(header, "\x01\0\0\xc0\x3f"s));
  float value = 0;
  read_elements(read_safetensors(folder.path() / "file").at("a"), 0, DType::float32,
                std::as_writable_bytes(std::span(&value, 1)));
  EXPECT_EQ(value, 1.5F);
}

TEST(Safetensors, ADamagedFileIsRefusedWithTheCause) {
  const std::string a = entry("a", "2", "0, 8");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "cut off"},
      {file_of(a, 8).substr(0, 20), "cut off inside its header"},
      {file_of(a, 7), "cut off"},
      {file_of(a, 9), "1 bytes follow"},
      {std::string(64, '\xff'), "not a safetensors file"},
      {std::string(64, '\0'), "not valid JSON"},
      {"<!DOCTYPE html><html>", "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {safetensors_file("[1]", ""), "must hold a JSON object"},
      {file_of(R"("a": null)", 0), "a.dtype is missing"},
      {file_of(R"("a": 3)", 0), "not an object"},
      {file_of(a + "," + entry("b", "2", "4, 12"), 12), "b overlaps"},
      {file_of(a + "," + entry("b\\n", "1", "12, 16"), 16), "b\\x0a follows a gap"},
      {file_of(a + "," + entry("a", "2", "8, 16"), 16), "a follows a gap"},
      {file_of(entry("a", "3", "0, 8"), 8), "does not span the 12 bytes"},
      {file_of(entry("a", "2", "8, 0"), 8), "does not span"},
      {file_of(entry("a", "2", "0"), 8), "not a start and an end"},
      {file_of(entry("a", "2", "0, 8, 8"), 8), "more than 2 items"},
      {file_of(entry("a", "2", "-8, 0"), 8), "data_offsets[0] -8"},
      {file_of(entry("a", "-2, -1", "0, 8"), 8), "shape[0] -2"},
      {file_of(entry("a", "4294967296, 4294967296", "0, 0"), 0), "too large"},
      {file_of(entry("a", "2", "18446744073709551612, 4"), 8), "data_offsets[0]"},
      {file_of(entry("a", "2", "0, 8", "F4"), 8), R"("F4" is not supported)"},
  };
  const Folder folder;
  for (const auto& [contents, words] : cases) {
    folder.write("model.safetensors", contents);
    EXPECT_TRUE(folder.is_refused({"model.safetensors", words}));
  }
}

TEST(Safetensors, AFileThatShrinksAfterLoadingGivesAnError) {
  const Folder folder;
  folder.write(folder.tensors());
  const Model model = folder.load();
  std::filesystem::resize_file(folder.path() / "model.safetensors", 100);
  EXPECT_TRUE(refuses([&] { weights_of(model); }, {"model.safetensors", "cut off"}));
}

// A short, seeded run of what a fuzzer does.
TEST(Mutations, AMutatedFileLoadsOrIsRefused) {
  const std::string config =
      tiny_config(R"("rope_scaling": {"type": "yarn", "factor": 4}, "eos_token_id": [1, 2])");
  const Folder folder(config);
  const std::string weights = safetensors_file(folder.tensors());
  const std::vector<std::string> pieces = {"",   "0", "9", "-", ".5",  "e9",  "99999999999",
                                           "\"", ",", "[", "}", "\\n", "\xff"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int loaded = 0;
  int refused = 0;
  for (const auto& [name, sound] :
       {std::pair{"model.safetensors", weights}, std::pair{"config.json", config}}) {
    for (int round = 0; round < 300; ++round) {
      const std::size_t at =
          random() % (sound.find("]}}") == std::string::npos ? sound.size() : sound.find("]}}"));
      const std::string& piece = pieces[random() % pieces.size()];
      folder.write(name, std::string(sound).replace(at, random() % 2 == 0 ? piece.size() : 1, piece));
      try {
        weights_of(folder.load());
        ++loaded;
      } catch (const InputError&) {
        EXPECT_TRUE(folder.is_refused({}));
        ++refused;
      }
    }
    folder.write(name, sound);
  }
  EXPECT_GT(loaded, 0);
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace onekernel::test
