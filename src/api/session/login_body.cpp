#include "api/session/login_body.hpp"

#include "api/uploads/multipart.hpp"
#include "auth/errors.hpp"
#include "base/text.hpp"
#include "http/headers/parameters.hpp"
#include "json/view.hpp"

namespace spindle::api {
namespace {

struct LoginFields {
  std::optional<std::string> username;
  std::optional<std::string> password;
};

/// Keeps the first part of each name.
class LoginPartSink final : public upload::PartSink {
 public:
  explicit LoginPartSink(LoginFields& fields) : fields_(&fields) {}

  Status begin_part(upload::PartHeaders headers) override {
    value_ = nullptr;
    if (headers.name == "username" && !fields_->username) value_ = &fields_->username.emplace();
    if (headers.name == "password" && !fields_->password) value_ = &fields_->password.emplace();
    return {};
  }
  Status add_content(std::string_view bytes) override {
    if (value_ != nullptr) value_->append(bytes);
    return {};
  }
  Status end_part() override { return {}; }

 private:
  LoginFields* fields_;
  /// Null while an ignored part is parsed.
  std::string* value_ = nullptr;
};

Result<LoginFields> parse_multipart_login(std::string_view boundary, std::string_view body) {
  LoginFields fields;
  LoginPartSink sink(fields);
  upload::MultipartParser parser(boundary, sink);
  return parser.parse(body).and_then([&] { return parser.finish(); }).transform([&] { return std::move(fields); });
}

Result<LoginFields> parse_login_fields(const http::Request& request) {
  const auto type = http::ParameterizedValue::parse(request.get_header("Content-Type").value_or(""));
  if (type && type->value == "multipart/form-data")
    return parse_multipart_login(type->find_parameter("boundary").value_or(""), request.body);
  // The first character selects the format, because curl labels JSON as a form by default.
  if (text::trim(text::strip_bom(request.body)).starts_with('{')) {
    return json::parse(request.body).transform([](json::View object) {
      return LoginFields{object["username"].as_string(), object["password"].as_string()};
    });
  }
  // A body from a file or from `echo` ends with a line break. One in a value would be percent-encoded.
  const http::Request form{.query =
                               std::string_view(request.body).substr(0, request.body.find_last_not_of("\r\n") + 1)};
  return LoginFields{form.get_query_parameter("username"), form.get_query_parameter("password")};
}

}  // namespace

Result<auth::UserAndPassword> parse_login_body(const http::Request& request) {
  auto fields = parse_login_fields(request);
  if (!fields) return std::unexpected(std::move(fields.error()));
  auto& [username, password] = *fields;
  if (!username || !password) {
    return std::unexpected(Error{ErrorCode::invalid_request,
                                 "The body must be a JSON object or a form, with the strings username and password"});
  }
  if (username->empty()) return std::unexpected(auth::make_unauthenticated_error("The user name is empty"));
  return auth::UserAndPassword{std::move(*username), std::move(*password)};
}

}  // namespace spindle::api
