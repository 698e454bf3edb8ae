/* Notes where kernels wait, and removes the wait that a test names. */
#include "tests/emulator/ptx/waits.h"

#include "tests/emulator/ptx/instructions.h"

#include <cstring>
#include <string>
#include <vector>

namespace ct::emu {
namespace {

struct NotedWait {
    Site site;
    std::string words;
};

std::vector<NotedWait> noted;
bool noting;
int removed = -1;

} // namespace

bool is_removed(const Site &site)
{
    if (!noting)
        return false;
    for (size_t i = 0; i < noted.size(); i++) {
        if (noted[i].site.line == site.line && strcmp(noted[i].site.file, site.file) == 0)
            return static_cast<int>(i) == removed;
    }
    noted.push_back({site, std::string(site.file) + ":" + std::to_string(site.line)});
    return false;
}

} // namespace ct::emu

using namespace ct::emu;

void emulator_note_waits(void)
{
    noted.clear();
    noting = true;
    removed = -1;
}

const char *emulator_noted_wait(int index)
{
    return index < static_cast<int>(noted.size()) ? noted[index].words.c_str() : nullptr;
}

void emulator_remove_wait(int index) { removed = index; }
