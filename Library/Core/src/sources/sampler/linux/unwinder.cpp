#include "sources/sampler/linux/unwinder.h"

#include <libunwind.h>
#include <sys/auxv.h>

#include <new>
#include <unordered_map>
#include <unordered_set>
#include <utility>

// Exported by libunwind for remote address spaces, and declared in none of its public headers.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*,
                                                  unw_proc_info_t*, int, void*);

namespace xsigma::detail::sampler {
namespace {

constexpr std::size_t most_frames = 1024;
// A search of a large library's tables reads a few bytes from each of many places.
constexpr std::size_t block_bytes = 512, cached_blocks = 4096;
constexpr std::size_t cached_rules = 4096;
constexpr std::size_t searched_bytes = 16384;
constexpr int most_guesses = 4, most_resumptions = 3;
[[maybe_unused]] constexpr address largest_function = 128 << 10;
constexpr address entry_bytes = 64;
constexpr std::size_t remembered_threads = 256;

#if defined(__aarch64__)
// The bits of a return address that pointer authentication uses.
address authentication_mask() noexcept {
    register address link asm("x30") = ~address{0} >> 9;
    asm("hint 7" : "+r"(link));  // xpaclri, which does nothing on a CPU without it
    return ~link;
}
#endif

}  // namespace

struct unwinder::state {
    module_map& modules;
    unw_addr_space_t space = nullptr;
    // Where the program was linked with an old C library for Arm, this has no tables.
    const address entry_point = ::getauxval(AT_ENTRY);
    std::uint64_t generation = 0;
    std::unordered_set<address> roots = {};
    address block_starts[cached_blocks] = {};
    std::unique_ptr<char[]> blocks{new char[cached_blocks * block_bytes]};

    std::unordered_map<std::int64_t, std::vector<native_frame>> last_stacks = {};  // by thread

    const snapshot* copy = nullptr;
    registers machine = {};
    bool missed_register = false;

    // From the copy or from a module, but never from a stack that has moved on.
    bool read(address from, void* to, std::size_t count) noexcept {
        const address offset = from - copy->stack_start;
        if (offset < copy->stack_bytes && count <= copy->stack_bytes - offset) {
            std::memcpy(to, copy->native() + offset, count);
            return true;
        }
        for (char* out = static_cast<char*>(to); count != 0;) {
            const address start = from / block_bytes * block_bytes;
            const std::size_t slot = (start * 0x9E3779B97F4A7C15U >> 40) % cached_blocks;
            char* block = &blocks[slot * block_bytes];
            if (block_starts[slot] != start || start == 0) {
                if (!modules.is_mapped(from)) return false;
                block_starts[slot] =
                    read_memory(start, block, block_bytes) == block_bytes ? start : 0;
                if (block_starts[slot] == 0) return false;
            }
            const std::size_t part = std::min(count, start + block_bytes - from);
            out = std::copy_n(block + (from - start), part, out);
            from += part;
            count -= part;
        }
        return true;
    }

    int find_function(address pc, unw_proc_info_t& function, int with_rules) noexcept {
        const module* found = modules.known(pc);
        if (found == nullptr || found->unwind_table == 0) return -UNW_ENOINFO;
        unw_dyn_info_t table{};
        table.format = UNW_INFO_FORMAT_REMOTE_TABLE;
        table.start_ip = found->start;
        table.end_ip = found->end;
        table.u.rti.segbase = found->unwind_table;
        table.u.rti.table_data = found->unwind_table + 12;
        table.u.rti.table_len = found->unwind_entries;  // in words, and an entry takes one
        return UNW_OBJ(dwarf_search_unwind_table)(space, pc, &table, &function, with_rules, this);
    }

    // 0 if the tables do not have it.
    address function_start(address pc) noexcept {
        unw_proc_info_t function{};
        return find_function(pc, function, 0) == 0 ? function.start_ip : 0;
    }

    bool is_code(address pc) {
        const bool found = modules.find(pc) != nullptr;
        if (std::exchange(generation, modules.generation()) != modules.generation()) {
            unw_flush_cache(space, 0, 0);
            std::fill_n(block_starts, cached_blocks, 0);
            roots.clear();
            last_stacks.clear();
        }
        return found;
    }

    // libunwind also stops, with no error, where it has no tables and finds no frame pointer.
    bool is_root(address pc) {
        if (roots.count(pc) == 0 && function_start(pc) == 0) return false;
        roots.insert(pc);
        return true;
    }

    // The outer part of a stack seldom changes. If the last frame was in the thread's last whole
    // stack, and every return address beyond it is still in place, this adds those frames.
    bool repeat_callers([[maybe_unused]] std::vector<native_frame>& frames) {
#if defined(__x86_64__)
        const auto last = last_stacks.find(copy->what.tid);
        if (last == last_stacks.end()) return false;
        const auto end = last->second.end();
        const auto same = std::partition_point(last->second.begin(), end, [&](const auto& each) {
            return each.sp < frames.back().sp;
        });
        if (same == end || same->sp != frames.back().sp || same->pc != frames.back().pc)
            return false;
        const auto changed = std::find_if(same + 1, end, [&](const native_frame& each) {
            address pc = 0;
            return !read(each.sp - sizeof pc, &pc, sizeof pc) || pc - 1 != each.pc;
        });
        if (changed == end) frames.insert(frames.end(), same + 1, end);
        return changed == end;
#else
        return false;  // where a return address lies varies
#endif
    }

    bool walk(const registers& from, std::vector<native_frame>& frames) {
        machine = from;
        missed_register = false;
        frames.push_back({from.values[registers::pc], from.values[registers::sp]});
        unw_cursor_t cursor;
        if (!is_code(frames.back().pc) || unw_init_remote(&cursor, space, this) != 0) return false;
        while (frames.size() < most_frames) {
            std::unique_lock<std::mutex> lock(fork_lock());
            const int stepped = unw_step(&cursor);
            lock.unlock();
            if (stepped < 0 || missed_register) return false;
            if (stepped == 0) return is_root(frames.back().pc);
            unw_word_t pc = 0, sp = 0;
            unw_get_reg(&cursor, UNW_REG_IP, &pc);
            unw_get_reg(&cursor, UNW_REG_SP, &sp);
            if (sp < frames.back().sp || !is_code(pc - 1)) return false;
            frames.push_back({pc - 1, sp});
            if (pc - entry_point < entry_bytes || repeat_callers(frames)) return true;
        }
        return false;
    }

    // Whether the instruction before `pc` can have called the function that `inner` is in, which
    // starts at `callee`, or has no tables if that is 0.
    bool follows_call(address pc, [[maybe_unused]] address inner,
                      [[maybe_unused]] address callee) noexcept {
        std::uint8_t code[8];
        if (modules.known(pc) == nullptr || !read(pc - sizeof code, code, sizeof code))
            return false;
#if defined(__x86_64__)
        for (const int length : {2, 3, 4, 6, 7}) {  // through a register, or through memory
            if (callee != 0 && code[8 - length] == 0xFF && (code[9 - length] & 0x38) == 0x10)
                return true;
        }
        std::int32_t distance = 0;
        std::memcpy(&distance, code + 4, sizeof distance);
        address target = pc + static_cast<address>(distance);
        if (code[3] != 0xE8 || !read(target, code, sizeof code)) return false;
        // A stub in the PLT jumps through memory, perhaps after endbr64 and a prefix.
        const address jump = code[0] != 0xF3 ? 0 : code[4] == 0xF2 ? 5 : 4;
        if (code[jump] == 0xFF && code[jump + 1] == 0x25) {
            if (callee != 0) return true;
            if (!read(target + jump + 2, &distance, sizeof distance) ||
                !read_value(target + jump + 6 + static_cast<address>(distance), target)) {
                return false;
            }
        }
        if (callee != 0) return target == callee;
        return inner - target < largest_function && modules.known(target) == modules.known(inner) &&
               function_start(target) == 0;
#else
        if (!copy->what.is_wait) return false;
        std::uint32_t instruction = 0;  // bl or blr, to anywhere: the link register is lost too
        std::memcpy(&instruction, code + 4, sizeof instruction);
        return instruction >> 26 == 0x25 || (instruction & 0xFFFFFC1F) == 0xD63F0000;
#endif
    }

    // /proc gives a blocked thread's sp and pc alone, and a function with a frame pointer cannot be
    // left without that. Nor can assembly with no tables, such as a BLAS kernel. So the walk goes
    // on from the first return address that fits, and from which the tables lead to the root.
    bool resume(std::vector<native_frame>& frames, int resumptions) {
        const std::size_t known = frames.size();
        const auto [inner, start] = frames.back();
        const address callee = function_start(inner);
        if (resumptions == 0 || known >= most_frames ||
            (callee != 0 && !missed_register && !copy->what.is_wait)) {
            return false;
        }
        int guesses = 0;
        for (address at = start - 8; at < start + searched_bytes && guesses < most_guesses;
             at += 8) {
            address pair[2];  // a saved frame pointer, and a return address
            if (!read(at, pair, sizeof pair)) break;
            registers guess{};
#if defined(__x86_64__)
            guess.set(registers::sp, at + sizeof pair);
#else
            pair[1] &= ~authentication_mask();
            guess.set(registers::sp, pair[0]);  // the pair lies at the bottom of a frame
#endif
            if (guess.values[registers::sp] <= at || !follows_call(pair[1], inner, callee))
                continue;
            ++guesses;
            if (callee != 0 || copy->what.is_wait) guess.set(registers::fp, pair[0]);
            guess.set(registers::pc, pair[1] - 1);
            if (walk(guess, frames) || (missed_register && resume(frames, resumptions - 1)))
                return true;
            frames.resize(known);
        }
        return false;
    }
};

namespace {

unwinder::state& own(void* state) noexcept { return *static_cast<unwinder::state*>(state); }

unw_accessors_t accessors() noexcept {
    unw_accessors_t all{};
    all.find_proc_info = [](unw_addr_space_t, unw_word_t pc, unw_proc_info_t* function,
                            int with_rules, void* state) {
        return own(state).find_function(pc, *function, with_rules);
    };
    all.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
    all.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) { return -UNW_ENOINFO; };
    all.access_mem = [](unw_addr_space_t, unw_word_t at, unw_word_t* value, int, void* state) {
        return own(state).read(at, value, sizeof *value) ? 0 : -UNW_EINVAL;
    };
    all.access_reg = [](unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int,
                        void* state) {
        const registers& machine = own(state).machine;
        if (number < 0 || number > registers::pc || (machine.known >> number & 1) == 0) {
            own(state).missed_register = true;
            return -UNW_EBADREG;
        }
        *value = machine.values[number];
        return 0;
    };
    all.access_fpreg = [](unw_addr_space_t, unw_regnum_t, unw_fpreg_t*, int, void*) {
        return -UNW_EBADREG;
    };
#if defined(__aarch64__)
    // It is said to be optional, but is called for code with no tables.
    all.get_proc_name = [](unw_addr_space_t, unw_word_t, char*, std::size_t, unw_word_t*, void*) {
        return -UNW_ENOINFO;
    };
    all.ptrauth_insn_mask = [](unw_addr_space_t, void*) -> unw_word_t {
        return authentication_mask();
    };
#endif
    return all;
}

}  // namespace

std::mutex& unwinder::fork_lock() noexcept {
    static std::mutex lock;
    return lock;
}

unwinder::unwinder(module_map& modules) : state_(new state{modules}) {
    unw_accessors_t functions = accessors();
    state_->space = unw_create_addr_space(&functions, 0);
    if (state_->space == nullptr) throw std::bad_alloc();
    const std::lock_guard<std::mutex> lock(fork_lock());
    unw_set_caching_policy(state_->space,
                           UNW_CACHE_PER_THREAD);  // as built: one cache, with no lock
    unw_set_cache_size(state_->space, cached_rules, 0);
}

unwinder::~unwinder() { unw_destroy_addr_space(state_->space); }

bool unwinder::unwind(const snapshot& copy, std::vector<native_frame>& frames) {
    frames.clear();
    state_->copy = &copy;
    registers from = copy.machine;
#if defined(__aarch64__)
    // libunwind reads this at every step. It is what GCC keeps there.
    if (copy.what.is_wait) from.set(registers::fp, from.values[registers::sp]);
#endif
    if (!state_->walk(from, frames) && !state_->resume(frames, most_resumptions)) return false;
    if (state_->last_stacks.size() > remembered_threads) state_->last_stacks.clear();
    state_->last_stacks[copy.what.tid] = frames;
    return true;
}

}  // namespace xsigma::detail::sampler
