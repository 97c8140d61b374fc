#include "reader/chunks.h"

#include <algorithm>
#include <cstring>

namespace xsigma::detail {

using format::chunk_header;
using format::chunk_type;
using format::word;

namespace {

bool is_header(const chunk_header& header) noexcept {
    if (header.magic != format::chunk_magic ||
        header.size_check != format::size_check(header.size) || header.size < sizeof header ||
        header.size > format::max_chunk_bytes) {
        return false;
    }
    const bool of_events = header.type == chunk_type::events || header.type == chunk_type::live;
    return header.used <= (header.size - sizeof header) / sizeof(word) &&
           (!of_events || header.used <= format::event_chunk_words);
}

struct event_chunk {
    chunk_header header;
    std::uint64_t offset;
    std::vector<word> copy;  // of a live chunk, which its process may be about to reuse
};

class scanner {
public:
    scanner(const read_bytes& read, const format::file_header& file) : read_(read), file_(file) {}

    chunk_damage damage;
    std::vector<word> words;

    // The next chunk's header and offset; false at the end of the file.
    bool next(chunk_header& header, std::uint64_t& offset) {
        for (;;) {
            const std::size_t got = read_(position_, &header, sizeof header);
            if (got < sizeof header) {
                char last = 0;
                damage.cut = file_.length > file_.size && read_(file_.length - 1, &last, 1) == 0;
                return false;
            }
            if (is_header(header)) break;
            skip_to_next_header();
        }
        offset = position_;
        position_ += header.size;
        return true;
    }

    // Reads a chunk's data into `words`; false if it is damaged.
    bool load(const chunk_header& header, std::uint64_t offset) {
        // In steps, so that a size that the file does not have costs no memory.
        std::size_t count = 0;
        do {
            words.resize(std::min<std::size_t>(header.used, 2 * count + format::event_chunk_words));
            const std::size_t wanted = (words.size() - count) * sizeof(word);
            const std::size_t got =
                wanted == 0
                    ? 0
                    : read_(offset + sizeof header + count * sizeof(word), &words[count], wanted);
            count += got / sizeof(word);
        } while (count == words.size() && count < header.used);
        words.resize(count);
        if (count < header.used) return header.type != chunk_type::note;
        if (header.type == chunk_type::live ||
            header.checksum == format::checksum(header, words.data())) {
            return true;
        }
        count_bad(offset, header.size);
        return false;
    }

private:
    // What lies past the known length was being written when the process died, or was added to
    // the file by something else. No event is missing on its account.
    void count_bad(std::uint64_t offset, std::uint64_t count) noexcept {
        if (offset < file_.length) damage.bad_bytes += std::min(count, file_.length - offset);
    }

    void skip_to_next_header() {
        const std::uint64_t from = position_++;
        char block[4096];
        for (;;) {
            const std::size_t got = read_(position_, block, sizeof block);
            std::size_t at = 0;
            for (chunk_header header{}; at + sizeof header <= got; ++at) {
                std::memcpy(&header, block + at, sizeof header);
                if (is_header(header)) break;
            }
            position_ += at;
            if (at + sizeof(chunk_header) <= got || got < sizeof block) break;
        }
        count_bad(from, position_ - from);
    }

    const read_bytes& read_;
    const format::file_header& file_;
    std::uint64_t position_ = file_.size;
};

}  // namespace

chunk_damage read_chunks(
    const read_bytes& read, const format::file_header& file,
    const std::function<void(std::size_t)>& expect,
    const std::function<void(const chunk_header&, const word*, std::size_t)>& take) {
    scanner scan(read, file);
    std::vector<event_chunk> events;
    std::size_t event_words = 0;
    chunk_header header{};
    for (std::uint64_t offset = 0; scan.next(header, offset);) {
        if (header.type == chunk_type::events) {
            events.push_back({header, offset, {}});
            event_words += header.used;
        } else if (header.type == chunk_type::live) {
            // If it was reused while we read, its events have been stored further on in the file.
            chunk_header again{};
            if (header.used == 0 || !scan.load(header, offset)) continue;
            read(offset, &again, sizeof again);
            if (again.serial != header.serial || again.used < header.used) continue;
            events.push_back({header, offset, scan.words});
            event_words += header.used;
        } else if (header.type == chunk_type::names || header.type == chunk_type::note) {
            if (scan.load(header, offset)) take(header, scan.words.data(), scan.words.size());
        } else if (header.type != chunk_type::padding) {
            scan.load(header, offset);  // a later kind of chunk is skipped, unless it is damage
        }
    }

    // A process that dies while it stores a chunk leaves two of one serial. A stored one that is
    // whole has all that the live one had.
    expect(event_words);
    std::stable_sort(events.begin(), events.end(), [](const event_chunk& a, const event_chunk& b) {
        return a.header.serial < b.header.serial;
    });
    std::vector<word> best;
    for (auto chunk = events.begin(); chunk != events.end();) {
        header = chunk->header;
        best.clear();
        bool has_all = false;
        for (; chunk != events.end() && chunk->header.serial == header.serial; ++chunk) {
            const bool live = chunk->header.type == chunk_type::live;
            if (!live && !scan.load(chunk->header, chunk->offset)) continue;
            std::vector<word>& words = live ? chunk->copy : scan.words;
            if (has_all) continue;
            has_all = !live && words.size() == chunk->header.used;
            if (!has_all && words.size() <= best.size()) continue;
            best.swap(words);
            header = chunk->header;
        }
        take(header, best.data(), best.size());
    }
    return scan.damage;
}

}  // namespace xsigma::detail
