#include "api/uploads/form.hpp"

#include <algorithm>
#include <format>
#include <set>

#include "api/jsonrpc/request.hpp"
#include "base/text.hpp"
#include "catalog/value_encoder.hpp"
#include "http/headers/parameters.hpp"

namespace spindle::api::upload {
namespace {

using catalog::FunctionInfo;

/// An estimate of the memory that a part takes besides its strings.
constexpr std::size_t part_overhead_bytes = 128;

std::unexpected<Error> reject_request(std::string_view reason) {
  return std::unexpected(jsonrpc::make_invalid_request_error(reason));
}

std::unexpected<Error> reject_argument(std::string_view name, std::string_view problem) {
  Error error{ErrorCode::invalid_params,
              std::format("Invalid params: {} {}", catalog::quote_caller_name(name), problem)};
  error.data.emplace_back("argument", name.substr(0, 63));
  return std::unexpected(std::move(error));
}

/// Returns null unless `argument` takes files.
const catalog::UploadType* find_upload_type(const FunctionInfo& function, const catalog::Argument& argument) {
  const auto type = std::ranges::find(function.upload_types, argument.type_oid, &catalog::UploadType::oid);
  return type == function.upload_types.end() ? nullptr : &*type;
}

std::span<const FunctionInfo> get_granted_functions(std::span<const FunctionInfo> functions) {
  const auto is_granted = [](const FunctionInfo& function) { return function.missing_grants.empty(); };
  return {functions.begin(), std::ranges::find_if_not(functions, is_granted)};
}

bool has_argument(std::span<const FunctionInfo> functions, const std::string& name) {
  return std::ranges::any_of(functions, [&name](const FunctionInfo& function) {
    return std::ranges::contains(function.signature->arguments, name, &catalog::Argument::name);
  });
}

}  // namespace

Status Form::start(const http::Request& request) {
  const std::string label = functions_.front().label;
  std::erase_if(functions_, [](const FunctionInfo& function) { return function.upload_types.empty(); });
  if (get_granted_functions(functions_).empty())
    return reject_request(label + " is not an upload function: it has no argument of type pgarachne.upload");
  auto query = parse_form_fields(request.query);
  if (!query) return std::unexpected(std::move(query.error()));
  fields_ = std::move(*query);
  field_bytes_ = request.query.size() + (fields_.size() * part_overhead_bytes);

  const std::uint64_t length = text::to_integer(request.get_header("Content-Length").value_or("")).value_or(0);
  const auto type = http::ParameterizedValue::parse(request.get_header("Content-Type").value_or(""));
  if (!type) return reject_request("the Content-Type header has unbalanced quotes");
  if (type->value != "multipart/form-data") {
    return check_body_size(length, 0).and_then([&] { return start_single_file(request); });
  }
  const std::string_view boundary = type->find_parameter("boundary").value_or("");
  if (boundary.empty() || boundary.size() > MultipartParser::max_boundary_bytes) {
    return reject_request(
        std::format("multipart/form-data needs a boundary of 1 to {} bytes", MultipartParser::max_boundary_bytes));
  }
  parser_.emplace(boundary, static_cast<PartSink&>(*this));
  return check_body_size(length - std::min(length, limits_.max_other_bytes), 0);
}

Status Form::start_single_file(const http::Request& request) {
  std::set<std::string> names;
  for (const FunctionInfo& function : get_granted_functions(functions_)) {
    for (const catalog::Argument& argument : function.signature->arguments) {
      if (find_upload_type(function, argument) != nullptr) names.insert(argument.name);
    }
  }
  if (names.size() > 1)
    return reject_request(functions_.front().label + " has several file arguments, so it needs multipart/form-data");
  PartHeaders headers{.media_type = std::string(request.get_header("Content-Type").value_or(""))};
  if (Status status = headers.set_disposition(request.get_header("Content-Disposition").value_or("")); !status)
    return status;
  headers.name = *names.begin();
  return begin_part(std::move(headers));
}

Status Form::check_body_size(std::uint64_t file_bytes, std::uint64_t other_bytes) const {
  if (file_bytes > limits_.max_file_bytes)
    return std::unexpected(make_limit_error("The upload", "UPLOAD_MAX_BYTES", limits_.max_file_bytes));
  if (other_bytes > limits_.max_other_bytes)
    return std::unexpected(
        make_limit_error("The form without its files", "MAX_REQUEST_BYTES", limits_.max_other_bytes));
  return {};
}

Status Form::add_body(std::string_view bytes) {
  body_bytes_ += bytes.size();
  if (Status status = parser_ ? parser_->parse(bytes) : add_content(bytes); !status) return status;
  return check_body_size(file_bytes_, body_bytes_ - file_bytes_);
}

Status Form::finish() {
  if (parser_) return parser_->finish();
  return begin_pending_file().and_then([this] { return end_part(); });
}

/// Returns null for an argument that is not a file.
Result<SpooledArgument*> Form::find_file_argument(const std::string& name) {
  if (const auto found = std::ranges::find(arguments_, name, &SpooledArgument::get_name); found != arguments_.end())
    return &*found;
  // An argument of an overload without a grant is accepted, so that the call fails with that overload's 403.
  const auto granted = get_granted_functions(functions_);
  for (const FunctionInfo& function :
       has_argument(granted, name) ? granted : std::span<const FunctionInfo>(functions_)) {
    const auto argument = std::ranges::find(function.signature->arguments, name, &catalog::Argument::name);
    if (argument == function.signature->arguments.end()) continue;
    if (const auto* const type = find_upload_type(function, *argument)) return &arguments_.emplace_back(name, *type);
  }
  if (has_argument(functions_, name)) return nullptr;
  const FunctionInfo& function = functions_.front();
  return reject_argument(name, "is not an argument of " + function.label + function.signature->format_arguments());
}

Status Form::begin_part(PartHeaders headers) {
  // Axios, and forms written for PHP or Rails, append this to the name of an array.
  constexpr std::string_view array_suffix = "[]";
  std::string& name = *headers.name;
  if (name.ends_with(array_suffix) && !has_argument(functions_, name)) name.resize(name.size() - array_suffix.size());
  auto argument = find_file_argument(name);
  if (!argument) return std::unexpected(std::move(argument.error()));
  current_argument_ = *argument;
  field_bytes_ += part_overhead_bytes + headers.filename.value_or("").size() + headers.media_type.size();
  if (current_argument_ != nullptr) {
    pending_file_ = std::move(headers);
  } else {
    fields_.push_back({.name = std::move(name)});
  }
  return {};
}

Status Form::begin_pending_file() {
  std::optional<PartHeaders> headers = std::exchange(pending_file_, std::nullopt);
  if (!headers) return {};
  if (current_argument_->has_files() && !current_argument_->is_array())
    return reject_argument(current_argument_->get_name(), "takes one file, but is given more than once");
  if (headers->filename == "") headers->filename.reset();
  if (headers->media_type.empty()) headers->media_type = "application/octet-stream";
  current_argument_->begin_file(std::move(headers->filename), std::move(headers->media_type));
  return {};
}

Status Form::add_content(std::string_view bytes) {
  if (current_argument_ == nullptr) {
    fields_.back().value += bytes;
    field_bytes_ += bytes.size();
    return {};
  }
  file_bytes_ += bytes.size();
  if (Status status = begin_pending_file(); !status) return status;
  current_argument_->add_content(bytes);
  return {};
}

Status Form::end_part() {
  if (current_argument_ == nullptr) {
    const auto& [name, value] = fields_.back();
    if (text::is_utf8(value) && !value.contains('\0')) return {};
    return reject_argument(name, "is not a file argument, and its value is not UTF-8 text");
  }
  // A browser sends a file input that was left blank as a part with neither a file name nor content.
  if (pending_file_ && pending_file_->filename.value_or("").empty()) return {};
  if (Status status = begin_pending_file(); !status) return status;
  current_argument_->end_file();
  return {};
}

FormArguments Form::make_arguments(bool includes_digests) {
  FormArguments result;
  json::Writer params;
  params.begin_object();
  for (SpooledArgument& argument : arguments_) {
    if (argument.has_files()) {
      result.uploads.push_back(argument.map_files());
      argument.write_param(params, includes_digests);
    } else {
      params.key(argument.get_name()).string("");
    }
  }
  const std::string text_params = make_text_params(fields_);
  for (const auto& [name, value] : json::View::from_trusted(text_params).get_members())
    params.key(name).raw(value.get_raw());
  result.params = params.end_object().take();
  return result;
}

}  // namespace spindle::api::upload
