// Who gets the rows of a step.
#include "runtime/batch.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <span>

namespace onekernel::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

class Steps : public ::testing::Test {
 protected:
  void enter(int seat, int given, int most_rows = kMaxWidth, int limit = 1 << 20) {
    batch.seats[seat].enter(1, {.given = given, .end = 1 << 20, .most_rows = most_rows});
    batch.seats[seat].follow(limit);
  }

  // Runs a step in which every choice is 7, and counts each seat's rows.
  std::map<int, int> run() {
    Seats decoding = 0;
    Seats reading = 0;
    for (int seat = 0; seat < kMaxSeats; ++seat)
      if (const int rows = batch.seats[seat].ready(); rows > 0)
        (rows == 1 ? decoding : reading) |= Seats{1} << seat;
    batch.make_step(decoding, reading, step);
    std::map<int, int> rows;
    for (int row = 0; row < step.width; ++row) {
      ++rows[step.seat[row]];
      batch.finish_row(step, row, 7, false);
    }
    return rows;
  }

  Batch batch{};
  Step step{};
};

TEST_F(Steps, ServeAWaitingPromptBeforeTheNextInTheSeatThatWasJustRead) {
  enter(0, kMaxWidth);
  enter(1, kMaxWidth);
  EXPECT_THAT(run(), ElementsAre(Pair(0, kMaxWidth)));
  enter(0, kMaxWidth);
  EXPECT_THAT(run(), ElementsAre(Pair(1, kMaxWidth)));
}

TEST_F(Steps, ReadAPromptInPiecesAndChooseOnlyAtItsEnd) {
  enter(5, 5, 3);
  EXPECT_THAT(run(), ElementsAre(Pair(5, 3)));
  EXPECT_THAT(std::span(step.purpose, 3), ::testing::Each(Purpose::none));
  EXPECT_THAT(run(), ElementsAre(Pair(5, 2)));
  EXPECT_THAT(std::span(step.position, 2), ElementsAre(3, 4));
  EXPECT_THAT(std::span(step.id, 2), ElementsAre(kNoToken, kNoToken));
  EXPECT_THAT(std::span(step.purpose, 2), ElementsAre(Purpose::none, Purpose::argmax));
  EXPECT_THAT(run(), ElementsAre(Pair(5, 1)));
  EXPECT_EQ(step.id[0], 7);
}

TEST_F(Steps, StopWhereThePagesEnd) {
  enter(0, 40, 10, kPagePositions);
  EXPECT_THAT(run(), ElementsAre(Pair(0, 10)));
  EXPECT_THAT(run(), ElementsAre(Pair(0, 6)));
  EXPECT_THAT(run(), ElementsAre());
}

TEST_F(Steps, AreFullAndGoRoundEvenlyAmongMoreDecodersThanFit) {
  for (const int decoders : {17, 23, kMaxSeats}) {
    batch = {};
    for (int i = 0; i < decoders; ++i) enter(i * 37 % kMaxSeats, 1);
    for (int steps = 0; steps < 50; ++steps) {
      EXPECT_EQ(run().size(), kMaxWidth);
      std::vector<int> positions;
      positions.reserve(decoders);
      for (int i = 0; i < decoders; ++i) positions.push_back(batch.seats[i * 37 % kMaxSeats].position);
      ASSERT_LE(std::ranges::max(positions) - std::ranges::min(positions), 1) << decoders;
    }
  }
}

TEST_F(Steps, GiveAPromptWhatTheDecodersLeave) {
  enter(0, 100);
  for (int seat = 1; seat <= 3; ++seat) enter(seat, 1);
  EXPECT_THAT(run(), ElementsAre(Pair(0, 13), Pair(1, 1), Pair(2, 1), Pair(3, 1)));
}

TEST_F(Steps, KeepHalfForAPromptAmongManyDecodersButNoMoreThanItNeeds) {
  for (int seat = 0; seat < 40; ++seat) enter(seat, 1);
  enter(50, 11);
  EXPECT_EQ(run()[50], kMaxWidth / 2);
  EXPECT_EQ(step.width, kMaxWidth);
  EXPECT_EQ(run()[50], 3);
  EXPECT_EQ(step.width, kMaxWidth);
}

TEST_F(Steps, FinishOnePromptBeforeTheyStartTheNext) {
  enter(9, 36);
  run();
  enter(2, 100);
  enter(30, 100);
  EXPECT_THAT(run(), ElementsAre(Pair(9, 16)));
  EXPECT_THAT(run(), ElementsAre(Pair(9, 4), Pair(30, 12)));
  EXPECT_THAT(run(), ElementsAre(Pair(9, 1), Pair(30, 15)));
}

}  // namespace
}  // namespace onekernel::testing
