/* Kernels are static functions, so only the program's own symbol table knows their names. */
#include "tests/emulator/emulator.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vector>

template <typename T> static std::vector<T> read_array(FILE *file, int64_t offset, int64_t bytes) {
    std::vector<T> items(bytes / sizeof(T));
    bool ok = fseek(file, offset, SEEK_SET) == 0 &&
              fread(items.data(), sizeof(T), items.size(), file) == items.size();
    return ok ? items : std::vector<T>();
}

/* _Z, L for static, the length of the name, and the name. The types that follow are dropped. */
static std::string plain_name(const char *symbol) {
    char *name;
    size_t length = strtoul(symbol + strspn(symbol, "_ZL"), &name, 10);
    return length > 0 && length <= strlen(name) ? std::string(name, length) : symbol;
}

static std::string find_function(FILE *file, uintptr_t address) {
    for (const auto &header : read_array<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr))) {
        auto sections =
            read_array<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
        for (const Elf64_Shdr &table : sections) {
            if (table.sh_type != SHT_SYMTAB) continue;
            const Elf64_Shdr &strings = sections[table.sh_link];
            auto names = read_array<char>(file, strings.sh_offset, strings.sh_size);
            for (const auto &symbol : read_array<Elf64_Sym>(file, table.sh_offset, table.sh_size))
                if (symbol.st_value == address && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
                    symbol.st_name < names.size())
                    return plain_name(&names[symbol.st_name]);
        }
    }
    return "unnamed";
}

std::string kernel_name(const void *kernel) {
    Dl_info info;
    link_map *program;
    if (!dladdr1(kernel, &info, (void **)&program, RTLD_DL_LINKMAP)) return "unnamed";
    FILE *file = fopen("/proc/self/exe", "re");
    if (!file) return "unnamed";
    std::string name = find_function(file, (uintptr_t)kernel - program->l_addr);
    fclose(file);
    return name;
}
