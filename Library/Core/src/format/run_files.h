// The files of a run: the first process has PATH, and each other PATH.<pid>.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <xsigma/export.h>

#include "format/layout.h"

namespace xsigma::detail {

// Nothing if the file does not begin like a capture. Fields that a cut file lacks are zero.
std::optional<format::file_header> read_header(const std::string& path);

// `attempt` counts from 0, and moves past files left by an earlier process with the same pid.
std::string sibling_path(const std::string& path, std::int64_t pid, int attempt);

// The captures that are named like siblings of `path`, from any run, in order of name.
std::vector<std::string> sibling_captures(const std::string& path);

// `path`, and those of its siblings that belong to its run.
XSIGMA_API std::vector<std::string> run_files(const std::string& path);

// Whether `path` is a sibling in another file's run.
XSIGMA_API bool is_sibling(const std::string& path);

}  // namespace xsigma::detail
