// Arguments that libkineto pasted together are kept as JSON only when they are JSON.
#include <cassert>
#include <random>
#include <string>

#include "backend/json_members.h"

using xsigma::detail::compact_json_members;

int main() {
    std::string out;
    const std::string whole =
        "\n  \"a b\": [1, -2.5e+3, {}], \"c\\\"\": {\"d\": null, \"e\": true}";
    assert(compact_json_members(whole, out));
    assert(out == R"("a b":[1,-2.5e+3,{}],"c\"":{"d":null,"e":true})");
    assert(compact_json_members(" ", out) && out.empty());

    for (const char* bad : {R"("a": nan)", R"("a": inf)", R"("a": 1,5)", R"("a": 01)", R"("a": 1.)",
                            R"("a": "x"y")", R"("a": "C:\dir")", "\"a\": \"\t\"", "\"a\": \"\xff\"",
                            R"("a": 1,)", R"("a": 1}, {"b": 2)", R"("a": [1)", R"("a")", "1"}) {
        assert(!compact_json_members(bad, out));
    }
    assert(!compact_json_members("\"a\":" + std::string(1'000'000, '['), out));

    // Whatever damage lets through is already compact, and so passes again unchanged.
    std::mt19937 random(1);
    std::string again;
    for (int round = 0; round < 20'000; ++round) {
        std::string text =
            whole.substr(0, random() % 8 != 0 ? whole.size() : random() % whole.size());
        if (!text.empty()) text[random() % text.size()] = static_cast<char>(random());
        if (!compact_json_members(text, out)) continue;
        assert(compact_json_members(out, again) && again == out);
    }
}
