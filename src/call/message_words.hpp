#pragma once

#include <string_view>

namespace spindle::call {

/// Whether `word` probably belongs to the fixed text of an error message: a common word of such messages, or a small
/// number after a word like "between". Both arguments are in lower case.
bool is_message_word(std::string_view word, std::string_view previous_word);

}  // namespace spindle::call
