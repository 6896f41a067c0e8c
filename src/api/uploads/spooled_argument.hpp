#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/files/spool.hpp"
#include "call/call.hpp"
#include "catalog/call_description.hpp"
#include "json/writer.hpp"

namespace spindle::api::upload {

/// The files of one argument. They are written to a temporary file in the binary form of the argument's type, so a
/// mapping of that file is the statement's parameter. File access blocks, and throws std::system_error on failure.
class SpooledArgument {
 public:
  SpooledArgument(std::string name, catalog::UploadType type) : name_(std::move(name)), type_(type) {}

  [[nodiscard]] const std::string& get_name() const { return name_; }
  [[nodiscard]] bool is_array() const { return type_.element_oid.has_value(); }
  [[nodiscard]] bool has_files() const { return !files_.empty(); }

  void begin_file(std::optional<std::string> filename, std::string media_type);
  void add_content(std::string_view bytes) { spool_.append_to_file(bytes); }
  void end_file();

  /// Maps the temporary file into memory, until this object is destroyed. Requires `has_files()`.
  call::UploadArgument map_files();
  /// Writes the argument as a member of the call's params, which selects the overload and is checked against INPUT. The
  /// contents are empty, or with `includes_digests` their SHA-256 digests. Requires `map_files`.
  void write_param(json::Writer& params, bool includes_digests) const;

 private:
  struct File {
    std::optional<std::string> filename;
    std::string media_type;
    std::uint64_t header_offset = 0;
    std::uint64_t content_offset = 0;
    std::uint64_t content_size = 0;
  };
  struct Unmapper {
    void operator()(void* address) const;
    std::size_t size;
  };

  [[nodiscard]] std::string encode_file_header(const File& file) const;
  [[nodiscard]] std::string_view get_mapped_bytes() const;

  std::string name_;
  catalog::UploadType type_;
  std::vector<File> files_;
  file::Spool spool_;
  std::unique_ptr<void, Unmapper> mapping_;
};

}  // namespace spindle::api::upload
