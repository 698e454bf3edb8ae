/* Reads the fat binaries that nvcc made, so that a launch here needs what one on a GPU would. */
#include "tests/emulator/internal.h"

#include <dlfcn.h>
#include <elf.h>
#include <string_view>

namespace ct::emu {
namespace {

constexpr uint32_t fatbin_magic = 0xba55ed50;
constexpr uint16_t kind_ptx = 1, kind_machine_code = 2;
constexpr uint64_t flag_lz4 = 0x2000, flag_zstd = 0x8000, flag_exact_architecture = 0x100000;
constexpr char placeholder[] = "not compiled by nvcc"; /* see CONVTUNE_CUDA_SKIP_NVCC */

struct Header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t body_bytes;
};

struct Entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t padded_bytes;
    uint32_t packed_bytes, unused0[2], architecture, unused1[2];
    uint64_t flags, unused2, unpacked_bytes;
};

/* Higher is better, and 0 cannot run. */
int suitability(const Entry &entry, int device)
{
    const auto built = static_cast<int>(entry.architecture);
    if (built > device || ((entry.flags & flag_exact_architecture) && built != device))
        return 0;
    if (entry.kind == kind_machine_code)
        return built / 10 == device / 10 ? 1000 + built : 0;
    return entry.kind == kind_ptx ? built : 0;
}

/* Both libraries come with every Debian and Ubuntu system; their headers do not. */
template <class Function>
Function *find_function(const char *library, const char *name)
{
    void *const handle = dlopen(library, RTLD_NOW);
    return reinterpret_cast<Function *>(handle ? dlsym(handle, name) : nullptr);
}

bool unpack(const Entry &entry, const char *data, std::string &code)
{
    if (!(entry.flags & (flag_lz4 | flag_zstd))) {
        code.assign(data, entry.padded_bytes);
        return true;
    }
    code.resize(entry.unpacked_bytes);
    if (entry.flags & flag_zstd) {
        auto *const zstd = find_function<size_t(void *, size_t, const void *, size_t)>(
            "libzstd.so.1", "ZSTD_decompress");
        return zstd && zstd(code.data(), code.size(), data, entry.packed_bytes) <= code.size();
    }
    auto *const lz4 =
        find_function<int(const char *, char *, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
    return lz4 && lz4(data, code.data(), entry.packed_bytes, code.size()) > 0;
}

void read_ptx(const std::string &text, Image &image)
{
    const std::string_view mark = ".entry ";
    for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at)) {
        at += mark.size();
        image.kernels[text.substr(at, text.find('(', at) - at)] = {};
    }
}

/* The .nv.info sections hold records of a format, an attribute and a value. In format 4 the value
 * is the length of what follows. */
template <class Visit>
void visit_records(const char *record, size_t bytes, Visit visit)
{
    for (const char *const end = record + bytes; record < end;) {
        const auto value = read<uint16_t>(record + 2);
        visit(static_cast<uint8_t>(record[1]), value, record + 4);
        record += 4 + (record[0] == 4 ? value : 0);
    }
}

void read_machine_code(const char *elf, Image &image)
{
    constexpr uint8_t stack_size = 0x12, params_size = 0x19, register_count = 0x2f;
    const auto header = read<Elf64_Ehdr>(elf);
    const auto section = [&](size_t i) {
        return read<Elf64_Shdr>(elf + header.e_shoff + i * header.e_shentsize);
    };
    const std::string_view prefix = ".nv.info";
    for (size_t i = 0; i < header.e_shnum; i++) {
        const Elf64_Shdr info = section(i);
        const std::string name = elf + section(header.e_shstrndx).sh_offset + info.sh_name;
        if (name.compare(0, prefix.size(), prefix) != 0)
            continue;
        const Elf64_Shdr symbols = section(info.sh_link);
        const auto kernel = [&](const char *payload) -> Compiled & {
            const auto symbol = read<Elf64_Sym>(elf + symbols.sh_offset +
                                                read<uint32_t>(payload) * sizeof(Elf64_Sym));
            return image.kernels[elf + section(symbols.sh_link).sh_offset + symbol.st_name];
        };
        visit_records(elf + info.sh_offset, info.sh_size,
                      [&](uint8_t attribute, uint16_t value, const char *payload) {
                          if (attribute == register_count)
                              kernel(payload).registers = read<int>(payload + 4);
                          else if (attribute == stack_size)
                              kernel(payload).stack_bytes = read<int>(payload + 4);
                          else if (attribute == params_size)
                              image.kernels[name.substr(prefix.size() + 1)].params_bytes = value;
                      });
    }
}

} // namespace

CUresult read_image(const void *fatbin, int device_architecture, Image &image)
{
    const auto *const start = static_cast<const char *>(fatbin);
    image.is_placeholder = strncmp(start, placeholder, sizeof placeholder - 1) == 0;
    if (image.is_placeholder)
        return CUDA_SUCCESS;
    const auto header = read<Header>(start);
    if (header.magic != fatbin_magic || reinterpret_cast<uintptr_t>(start) % 8)
        return refuse(CUDA_ERROR_INVALID_IMAGE, "the module is not an aligned fat binary");

    const char *best = nullptr, *const end = start + header.header_bytes + header.body_bytes;
    int best_suitability = 0;
    for (const char *at = start + header.header_bytes; at < end;) {
        const auto entry = read<Entry>(at);
        if (suitability(entry, device_architecture) > best_suitability) {
            best_suitability = suitability(entry, device_architecture);
            best = at;
        }
        at += entry.header_bytes + entry.padded_bytes;
    }
    if (!best)
        return refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "the fat binary has no code for sm_%d",
                      device_architecture);

    const auto entry = read<Entry>(best);
    if (entry.kind == kind_ptx && settings.driver_version < CUDA_VERSION)
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    std::string code;
    if (!unpack(entry, best + entry.header_bytes, code))
        return refuse(CUDA_ERROR_INVALID_IMAGE,
                      "the fat binary cannot be unpacked; that needs libzstd1 and liblz4-1");
    if (entry.kind == kind_ptx)
        read_ptx(code, image);
    else
        read_machine_code(code.data(), image);
    return CUDA_SUCCESS;
}

} // namespace ct::emu
