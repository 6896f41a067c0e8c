#pragma once

#include <string>
#include <string_view>

#include "call/call.hpp"

namespace spindle::call {

/// `diagnostic.message`, with `?` in place of whatever may come from the call's params, settings or idempotency key, or
/// from the JSON objects `claims` and `headers`. PostgreSQL quotes the value that fails a cast, and a function can put
/// anything into a RAISE. If `is_typed`, the params' top-level names are argument names, and remain.
std::string redact_message(const pg::Diagnostic& diagnostic, const Call& call, std::string_view claims,
                           std::string_view headers, bool is_typed = false);

/// The same for a message of the gateway about `params`. The names of the top-level members remain.
std::string redact_params(std::string_view message, std::string_view params);

}  // namespace spindle::call
