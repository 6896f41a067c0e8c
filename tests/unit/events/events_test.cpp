#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "events/channels.hpp"
#include "events/frame.hpp"
#include "events/replay_buffer.hpp"
#include "json/view.hpp"
#include "json/writer.hpp"

namespace spindle::events {
namespace {

using Names = std::vector<std::string>;

/// Generates text from the delimiters and escapes of SSE and JSON.
std::string generate_delimiter_text() {
  const auto parts = *rc::gen::container<Names>(rc::gen::element<std::string>(
      "\n", "\r", "\r\n", "\n\n", "data: ", "event: x", "\"", "\\", "{", "}", "ř", "\x01", " "));
  std::string joined;
  for (const std::string& part : parts) joined += part;
  return joined;
}

TEST(EventFrame, EncodesAnyTextAsOneDataLine) {
  EXPECT_TRUE(rc::check([] {
    const std::string channel = generate_delimiter_text();
    const std::string value = generate_delimiter_text();
    const bool as_object = *rc::gen::arbitrary<bool>();
    std::string frame;
    append_event(frame, "e-1", channel, as_object ? "{\r\n \"k\" : " + json::quote(value) + "\n\n}" : "x" + value);

    const auto lines = text::split(frame, '\n');
    RC_ASSERT(lines.size() == 4U && lines[0] == "id: e-1" && lines[1].starts_with("data: ") && frame.ends_with("\n\n"));
    RC_ASSERT(!frame.contains('\r'));
    const auto event = json::parse(lines[1].substr(6));
    RC_ASSERT(static_cast<bool>(event));
    RC_ASSERT((*event)["channel"].as_string() == channel);
    const json::View data = (*event)["data"];
    RC_ASSERT((as_object ? data["k"] : data).as_string() == (as_object ? "" : "x") + value);
  }));
}

TEST(ChannelList, PreservesCaseAndQuotedTextAndRemovesDuplicates) {
  EXPECT_EQ(*parse_channels(R"( Orders ,"a,b",,"say ""hi""",Orders," x ",)", 4),
            (Names{"Orders", "a,b", R"(say "hi")", " x "}));
  for (const char* list : {"", " , ", R"("")", R"("open)", R"(a"b)", R"("a"b"c")", "a,b,c,d,e"}) {
    EXPECT_FALSE(parse_channels(list, 4)) << list;
  }
  EXPECT_TRUE(parse_channels(std::string(63, 'a'), 1));
  EXPECT_FALSE(parse_channels(std::string(62, 'a') + "ř", 1));
}

bool is_match(std::string_view pattern, std::string_view claims, std::string_view channel) {
  return matches_pattern(pattern, json::View::from_trusted(claims), channel);
}

TEST(ChannelPattern, MatchesExactlyOrByPrefix) {
  EXPECT_TRUE(is_match("orders", "{}", "orders"));
  EXPECT_FALSE(is_match("orders", "{}", "Orders"));
  EXPECT_FALSE(is_match("orders", "{}", "orders2"));
  EXPECT_TRUE(is_match("orders_*", "{}", "orders_eu"));
  EXPECT_FALSE(is_match("orders_*", "{}", "ordersXeu"));
}

TEST(ChannelPattern, TakesAScalarClaimAsLiteralText) {
  EXPECT_TRUE(is_match("t_{id}", R"({"id":9007199254740993})", "t_9007199254740993"));
  EXPECT_TRUE(is_match("t_{id}", R"({"id":"*"})", "t_*"));
  EXPECT_FALSE(is_match("t_{id}", R"({"id":"*"})", "t_1"));
  EXPECT_FALSE(is_match("t_{id}", R"({"id":"{x}","x":"1"})", "t_1"));
  for (const std::string value : {R"("")", "null", "[1]", "{}"}) {
    EXPECT_FALSE(is_match("t_{id}", R"({"id":)" + value + "}", "t_" + value)) << value;
    EXPECT_FALSE(is_match("t_{id}", R"({"id":)" + value + "}", "t_")) << value;
  }
  EXPECT_FALSE(is_match("t_{id}", "{}", "t_"));
}

TEST(ChannelPattern, NeverMatchesTheChannelOfOtherClaimValues) {
  EXPECT_TRUE(is_match("{a}:{b}", R"({"a":"x","b":"y"})", "x:y"));
  EXPECT_TRUE(rc::check([] {
    const auto value = rc::gen::resize(3, rc::gen::container<std::string>(rc::gen::element('x', ':')));
    const std::string channel = *value + "x:x" + *value;
    for (std::size_t colon = channel.find(':'); colon != std::string::npos; colon = channel.find(':', colon + 1)) {
      const std::string claims = R"({"a":)" + json::quote(channel.substr(0, colon)) + R"(,"b":)" +
                                 json::quote(channel.substr(colon + 1)) + "}";
      RC_ASSERT(is_match("{a}:{b}", claims, channel) == (std::ranges::count(channel, ':') == 1));
    }
  }));
}

TEST(ChannelPattern, IsShadowedOnlyByAMoreSpecificPatternWithClaims) {
  EXPECT_TRUE(is_shadowed_by("user_{name}", "user_{name}_admin", "user_x_admin"));
  EXPECT_TRUE(is_shadowed_by("user_{name}", "user_admin_{name}", "user_admin_x"));
  EXPECT_TRUE(is_shadowed_by("t_{id}", "t_{id}:{sub}", "t_1:2"));
  EXPECT_TRUE(is_shadowed_by("a_{x}", "{x}_b", "a_b"));
  EXPECT_FALSE(is_shadowed_by("user_{name}_admin", "user_{name}", "user_x_admin"));
  EXPECT_FALSE(is_shadowed_by("user_{name}", "user_{name}_admin", "user_x_y"));
  EXPECT_FALSE(is_shadowed_by("user_{name}", "user_{name}_admin", "user_admin"));
  EXPECT_FALSE(is_shadowed_by("user_{name}", "user_{sub}", "user_x"));
  EXPECT_FALSE(is_shadowed_by("user_{name}", "user_x", "user_x"));
  EXPECT_FALSE(is_shadowed_by("user_*", "user_{name}_admin", "user_x_admin"));
}

/// A ReplayBuffer whose LISTEN commands take effect immediately.
struct Fixture {
  explicit Fixture(ReplayBufferLimits limits = {}) : replay_buffer(limits) {}

  ReaderPtr add_reader(const Names& channels, const std::optional<std::string>& last_id = {}) {
    auto reader = std::make_shared<Reader>();
    replay_buffer.join(reader, channels);
    replay_buffer.mark_listening(replay_buffer.take_changes(now).listen);
    has_gap = !replay_buffer.start(*reader, last_id);
    return reader;
  }

  void notify(const std::string& channel, const std::string& payload) {
    replay_buffer.append(std::array{pg::Notification{channel, payload}});
  }

  /// Returns the reader's unread payloads, and appends their IDs to `ids`.
  Names read_payloads(const ReaderPtr& reader) {
    std::string text;
    for (Batch batch = replay_buffer.take_batch(*reader); batch.event_count > 0;
         batch = replay_buffer.take_batch(*reader)) {
      for (const std::string_view buffer : batch.buffers) text += buffer;
    }
    Names payloads;
    for (const std::string_view line : text::split(text, '\n')) {
      if (line.starts_with("id: ")) ids.emplace_back(line.substr(4));
      if (line.starts_with("data: "))
        payloads.push_back(json::View::from_trusted(line.substr(6))["data"].as_string().value());
    }
    return payloads;
  }

  ReplayBuffer replay_buffer;
  Instant now;
  bool has_gap = false;
  Names ids;
};

TEST(ReplayBuffer, GivesAReaderItsChannelsInOrderFromAnyId) {
  EXPECT_TRUE(rc::check([] {
    Fixture fixture;
    const ReaderPtr reader = fixture.add_reader({"a", "b"});
    fixture.add_reader({"c"});
    Names expected;
    for (const Names& batch : *rc::gen::resize(12, rc::gen::container<std::vector<Names>>(rc::gen::container<Names>(
                                                       rc::gen::element<std::string>("a", "b", "c"))))) {
      std::vector<pg::Notification> notifications;
      for (const std::string& channel : batch) {
        notifications.push_back({channel, channel + std::to_string(expected.size())});
        if (channel != "c") expected.push_back(notifications.back().payload);
      }
      fixture.replay_buffer.append(notifications);
    }
    RC_ASSERT(fixture.read_payloads(reader) == expected);
    if (expected.empty()) return;

    const auto seen = *rc::gen::inRange<std::ptrdiff_t>(0, std::ssize(expected));
    const ReaderPtr resumed = fixture.add_reader({"b", "a"}, fixture.ids.at(seen));
    RC_ASSERT(!fixture.has_gap);
    RC_ASSERT(fixture.read_payloads(resumed) == Names(expected.begin() + seen + 1, expected.end()));
  }));
}

TEST(ReplayBuffer, ReportsAGapForAnIdThatItCannotResumeFrom) {
  Fixture fixture;
  fixture.add_reader({"a"}, fixture.replay_buffer.make_event_id(1));
  EXPECT_FALSE(fixture.has_gap);
  for (const std::string& id : Names{Fixture().replay_buffer.make_event_id(1), fixture.replay_buffer.make_event_id(0),
                                     fixture.replay_buffer.make_event_id(2), "5f0c2a91b7e4-1", "1", ""}) {
    fixture.add_reader({"a"}, id);
    EXPECT_TRUE(fixture.has_gap) << id;
  }
}

TEST(EventIdCodec, GivesDistinctIdsForOneSequenceNumberAndDecodesEach) {
  EventIdCodec codec;
  const std::string first = codec.encode(7);
  const std::string second = codec.encode(7);
  EXPECT_NE(first, second);
  EXPECT_EQ(codec.decode(first), 7U);
  EXPECT_EQ(codec.decode(second), 7U);
}

TEST(ReplayBuffer, HasAGapOnceAChannelHasStoppedLingering) {
  Fixture fixture;
  fixture.replay_buffer.leave(fixture.add_reader({"a"}), fixture.now);
  fixture.now += 59s;
  fixture.replay_buffer.leave(fixture.add_reader({"a"}, fixture.replay_buffer.make_event_id(1)), fixture.now);
  EXPECT_FALSE(fixture.has_gap);

  EXPECT_TRUE(fixture.replay_buffer.take_changes(fixture.now + 59s).unlisten.empty());
  EXPECT_EQ(fixture.replay_buffer.take_changes(fixture.now + 60s).unlisten, Names{"a"});
  fixture.add_reader({"a"}, fixture.replay_buffer.make_event_id(1));
  EXPECT_TRUE(fixture.has_gap);
}

TEST(ReplayBuffer, LimitsTheNumberOfLingeringChannels) {
  Fixture fixture({.max_lingering_channels = 2});
  for (const char* channel : {"a", "b", "c"}) fixture.replay_buffer.leave(fixture.add_reader({channel}), fixture.now);
  EXPECT_EQ(fixture.replay_buffer.take_changes(fixture.now).unlisten, Names{"a"});
  EXPECT_EQ(fixture.replay_buffer.get_channel_count(), 2U);
}

TEST(ReplayBuffer, FreesTheEventsOfAChannelThatIsNoLongerListenedTo) {
  Fixture fixture({.replay_bytes = 3000, .max_lingering_channels = 0});
  const ReaderPtr remaining_reader = fixture.add_reader({"a"});
  fixture.notify("a", "first");
  fixture.read_payloads(remaining_reader);

  const ReaderPtr departing_reader = fixture.add_reader({"b"});
  fixture.notify("b", std::string(2000, 'x'));
  const std::weak_ptr<const events::EventRun> run = fixture.replay_buffer.take_batch(*departing_reader).runs.at(0);
  fixture.replay_buffer.leave(departing_reader, fixture.now);
  fixture.replay_buffer.take_changes(fixture.now);
  EXPECT_TRUE(run.expired());

  fixture.notify("a", std::string(2000, 'y'));
  fixture.read_payloads(remaining_reader);
  EXPECT_EQ(fixture.read_payloads(fixture.add_reader({"a"}, fixture.replay_buffer.make_event_id(1))).size(), 2U);
}

TEST(ReplayBuffer, RetainsMoreForASlowReaderThanForReplay) {
  Fixture fixture({.replay_bytes = 3000, .backlog_bytes = 30'000});
  const ReaderPtr slow_reader = fixture.add_reader({"a"});
  for (int i = 0; i < 20; ++i) fixture.notify("a", std::string(1000, 'x'));
  EXPECT_TRUE(ReplayBuffer::has_backlog_above(*slow_reader, 19));
  EXPECT_FALSE(ReplayBuffer::has_backlog_above(*slow_reader, 20));
  EXPECT_EQ(fixture.read_payloads(slow_reader).size(), 20U);

  fixture.add_reader({"a"}, fixture.ids.front());
  EXPECT_TRUE(fixture.has_gap);
  EXPECT_EQ(fixture.read_payloads(fixture.add_reader({"a"}, fixture.ids.at(18))).size(), 1U);
}

TEST(ReplayBuffer, OverrunsOnlyTheReaderThatFellBehind) {
  Fixture fixture({.replay_bytes = 3000, .backlog_bytes = 30'000});
  const ReaderPtr stalled_reader = fixture.add_reader({"a"});
  const ReaderPtr active_reader = fixture.add_reader({"a"});
  const ReaderPtr other_reader = fixture.add_reader({"b"});
  for (int i = 0; i < 40; ++i) {
    fixture.notify("a", std::string(1000, 'x'));
    ASSERT_EQ(fixture.read_payloads(active_reader).size(), 1U);
  }
  EXPECT_TRUE(fixture.replay_buffer.take_batch(*stalled_reader).is_overrun);
  EXPECT_FALSE(fixture.replay_buffer.take_batch(*other_reader).is_overrun);
}

}  // namespace
}  // namespace spindle::events
