#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/text_params.hpp"
#include "api/uploads/multipart.hpp"
#include "api/uploads/spooled_argument.hpp"
#include "catalog/call_description.hpp"
#include "http/message.hpp"

namespace spindle::api::upload {

struct FormLimits {
  /// UPLOAD_MAX_BYTES.
  std::uint64_t max_file_bytes = 0;
  /// MAX_REQUEST_BYTES, for everything in the body that is not a file's content.
  std::uint64_t max_other_bytes = 0;
};

struct FormArguments {
  /// For a call with `has_text_params`.
  std::string params;
  std::vector<call::UploadArgument> uploads;
};

/// Turns the query and the body of an upload into a call's arguments. The body is multipart/form-data, or else the one
/// file. `add_body`, `finish` and `make_arguments` block on temporary files, and can throw std::system_error.
class Form final : PartSink {
 public:
  /// `functions` are the overloads of the method, of which those that the caller may call come first.
  Form(std::vector<catalog::FunctionInfo> functions, FormLimits limits)
      : functions_(std::move(functions)), limits_(limits) {}

  /// Checks everything that is known before the body.
  Status start(const http::Request& request);
  Status add_body(std::string_view bytes);
  Status finish();
  /// The result refers to this object. With `includes_digests`, the params identify the contents of the files.
  FormArguments make_arguments(bool includes_digests);

  /// The memory that the text fields and the names of the files take.
  [[nodiscard]] std::size_t get_field_bytes() const { return field_bytes_; }
  [[nodiscard]] std::size_t get_temporary_file_count() const { return arguments_.size(); }

 private:
  Status begin_part(PartHeaders headers) override;
  Status add_content(std::string_view bytes) override;
  Status end_part() override;

  Status start_single_file(const http::Request& request);
  [[nodiscard]] Status check_body_size(std::uint64_t file_bytes, std::uint64_t other_bytes) const;
  Result<SpooledArgument*> find_file_argument(const std::string& name);
  Status begin_pending_file();

  std::vector<catalog::FunctionInfo> functions_;
  FormLimits limits_;
  std::optional<MultipartParser> parser_;
  std::vector<TextField> fields_;
  std::deque<SpooledArgument> arguments_;
  /// Null while the current part is a text field.
  SpooledArgument* current_argument_ = nullptr;
  /// The headers of the current file, until it is known to be more than a file input that was left blank.
  std::optional<PartHeaders> pending_file_;
  std::uint64_t body_bytes_ = 0;
  std::uint64_t file_bytes_ = 0;
  std::size_t field_bytes_ = 0;
};

}  // namespace spindle::api::upload
