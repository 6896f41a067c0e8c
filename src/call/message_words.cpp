#include "call/message_words.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace spindle::call {

bool is_message_word(std::string_view word, std::string_view previous_word) {
  static const auto common_words = text::split(
      "a all allowed already an and any are argument array as assigned at be been between bigint boolean but by call "
      "can cannot character column constraint could data date denied do does double element elements empty end enum "
      "error exist exists expected expression extract failed field for format found from function has have in index "
      "input integer interval into invalid is it json jsonb key least length list may method missing more most must "
      "name near no not null number numeric object of on one only operator or out parameter path permission precision "
      "query range record relation required result return returned role row rows scalar schema set should size string "
      "subquery syntax table text than that the this time timestamp to too type unknown unrecognized used user uuid "
      "valid value values was with without zero zone",
      ' ');
  static const auto words_before_number = text::split("and argument be between least most parameter than", ' ');
  if (word.size() <= 2 && text::to_integer(word)) return std::ranges::contains(words_before_number, previous_word);
  return std::ranges::contains(common_words, word);
}

}  // namespace spindle::call
