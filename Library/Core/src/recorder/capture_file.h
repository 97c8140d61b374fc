// One process's capture on disk: its header, and where each chunk goes.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "format/layout.h"
#include "platform/platform.h"

namespace xsigma::detail {

// Thread-safe. A write that fails gives one warning, and what it held is counted as lost.
class capture_file {
public:
    // With a nonzero `max_size`, new event chunks take the place of the oldest.
    std::error_code create(const std::string& path, std::uint64_t run, std::uint64_t max_size);

    const std::string& path() const noexcept { return path_; }
    std::uint64_t max_size() const noexcept { return max_size_; }
    std::int64_t epoch_offset_ns() const noexcept { return header_.epoch_offset_ns; }

    // Writes the labels that the file does not have yet.
    void write_names();
    bool write_note(std::string_view key, std::string_view value);
    // Stores the first `used` words of each live chunk for good: all of them, or none. A flight
    // recorder takes one at a time. Calls must not overlap.
    struct filled_chunk {
        const format::chunk_header* live;
        std::uint32_t used;
    };
    bool write_events(const std::vector<filled_chunk>& chunks);
    // Space for a live chunk; empty if the disk has none.
    platform::mapping map_live_chunk();

    void count_lost(std::uint64_t events) noexcept { lost_ += events; }
    // Brings the header's counts up to date, and takes a clock snapshot when one is due.
    void update_header();
    // Nothing is written after this. `compact` drops the space of live chunks, if it matters.
    void close(bool run_over, bool compact);

private:
    struct cell {
        std::uint64_t offset;
        std::uint64_t events;
        format::chunk_header newest;
    };

    bool write(std::uint64_t offset, const void* data, std::size_t count);
    bool append(format::chunk_type type, const std::vector<format::word>& words);
    bool write_chunk(std::uint64_t offset, format::chunk_header header, const format::word* words);
    std::uint64_t place_cell();
    bool add_to_last_cell(format::chunk_header header, const format::word* words);
    bool write_cell(const filled_chunk& chunk);
    void write_names_locked();
    void write_header_locked(bool with_snapshot);
    bool copy_without_padding(const std::string& to);

    std::mutex mutex_;
    platform::file file_;
    std::string path_;
    format::file_header header_{};
    std::uint64_t end_ = 0;
    std::uint64_t live_bytes_ = 0;
    std::uint64_t max_size_ = 0;
    std::deque<cell> cells_;  // a flight recorder's event chunks, oldest first
    std::vector<format::word> batch_;
    std::uint32_t names_written_ = 0;
    std::int64_t next_snapshot_ns_ = 0;
    std::atomic<std::uint64_t> lost_{0};
    bool open_ = false;
    bool warned_ = false;
};

}  // namespace xsigma::detail
