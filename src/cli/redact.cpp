#include "cli/redact.hpp"

#include <re2/re2.h>

#include <format>

#include "base/text.hpp"

namespace spindle::cli {

std::string redact_passwords(std::string message, std::span<const std::string> argv) {
  // An argument may be malformed, so each pattern takes the longest text that could be the password.
  static const RE2 url_password(R"((?s)^(?:[^:]*:)*?[^:]*://[^:]*:(.+)@|^[^:]*:(.+)@)", RE2::Latin1);
  static const RE2 keyword_password(R"((?is)(password\s*=\s*)(.+))", RE2::Latin1);
  for (const std::string& argument : argv) {
    std::string keyword;
    std::string password;
    if (RE2::PartialMatch(argument, keyword_password, &keyword, &password)) {
      message = text::replace_all(message, text::concat({keyword, password}), text::concat({keyword, "***"}));
    }
    if (std::string without_scheme; RE2::PartialMatch(argument, url_password, &password, &without_scheme)) {
      message = text::replace_all(message, std::format(":{}{}@", password, without_scheme), ":***@");
    }
  }
  return message;
}

}  // namespace spindle::cli
