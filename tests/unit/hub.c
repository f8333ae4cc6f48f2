/* Hub names and the cache, with the network forbidden. tests/oracle/test_hub.py has
 * the downloads. */
#include "tests/support/cli_files.h"

#include <stdlib.h>

#include "data/hub/hub.h"
#include "data/hub/settings.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define MODEL "/models--made--up"
#define SNAPSHOT MODEL "/snapshots/" COMMIT

static void put_snapshot(const char *cache) {
    put_text(formatted("%s" MODEL "/refs/main", cache), COMMIT);
    put_text(formatted("%s" SNAPSHOT "/config.json", cache), "{}");
    put_text(formatted("%s" SNAPSHOT "/preprocessor_config.json", cache), "{}");
}

static const char *found(bool with_weights) {
    const char *folder = NULL;
    expect_ok(hub_find(&folder, "made/up", with_weights, &cli_arena, &test_error));
    return folder;
}

static void expect_refusal(const char *phrases) {
    const char *folder;
    assert_false(hub_find(&folder, "made/up", true, &cli_arena, &test_error));
    expect_phrases(test_error.message, phrases);
}

static void a_name_is_two_plain_words(void **state) {
    static const char *const NOT_NAMES[] = {"",     "gpt2",   "/",    "a/",    "/b",     "a/b/c",
                                            "../b", "a/..",   "./b",  "a/.b",  "a--b/c", "a/b c",
                                            "~/b",  "a/b?x=", "a/b#", "a/%2e", "a\\b/c", "a/b\n"};
    assert_true(hub_is_name("openai-community/gpt2") && hub_is_name("Qwen/Qwen2.5-0.5B_x"));
    for (int i = 0; i < COUNT(NOT_NAMES); i++)
        expect(!hub_is_name(NOT_NAMES[i]), "'%s' passes for a name", NOT_NAMES[i]);
    assert_true(hub_is_name(formatted("%096d/%096d", 0, 0)));
    assert_false(hub_is_name(formatted("%097d/b", 0)) || hub_is_name(formatted("a/%097d", 0)));
}

static void each_variable_overrides_those_before_it(void **state) {
    static const char *const PLACES[][3] = {{"HOME", "home", "home/.cache/huggingface/hub"},
                                            {"XDG_CACHE_HOME", "xdg", "xdg/huggingface/hub"},
                                            {"HF_HOME", "~/hf", "home/hf/hub"},
                                            {"HUGGINGFACE_HUB_CACHE", "old", "old"},
                                            {"HF_HUB_CACHE", "new", "new"}};
    for (int i = 0; i < COUNT(PLACES); i++) setenv(PLACES[i][0], "", 1);
    for (int i = 0; i < COUNT(PLACES); i++) {
        setenv(PLACES[i][0], PLACES[i][1], 1);
        expect_refusal(formatted("neither a folder nor|(%s)|HF_HUB_OFFLINE", PLACES[i][2]));
        put_snapshot(PLACES[i][2]);
        assert_string_equal(found(false), formatted("%s" SNAPSHOT, PLACES[i][2]));
    }
}

static void weights_count_only_with_every_shard(void **state) {
    setenv("HF_HUB_CACHE", "cache", 1);
    put_snapshot("cache");
    expect_refusal("fetching model.safetensors of made/up");
    put_text("cache" SNAPSHOT "/model.safetensors.index.json",
             "{\"weight_map\": {\"a\": \"1.safetensors\", \"b\": \"2.safetensors\"}}");
    put_text("cache" SNAPSHOT "/1.safetensors", "");
    expect_refusal("fetching 2.safetensors");
    put_text("cache" SNAPSHOT "/2.safetensors", "");
    found(true);
}

static void a_vit_is_not_used_without_its_image_settings(void **state) {
    setenv("HF_HUB_CACHE", "cache", 1);
    put_snapshot("cache");
    put_text("cache" SNAPSHOT "/config.json", "{\"model_type\": \"vit\"}");
    put_text("cache" SNAPSHOT "/model.safetensors", "");
    found(true);
    remove_path("cache" SNAPSHOT "/preprocessor_config.json");
    expect_refusal("no preprocessor_config.json|--model cache" SNAPSHOT);
    put_text("cache" SNAPSHOT "/processor_config.json", "{}");
    found(true);
}

static void files_in_the_cache_cannot_lead_out_of_it(void **state) {
    static const char *const SHARDS[] = {"\"../1.safetensors\"", "\"/1.safetensors\"", "\"1.bin\"",
                                         "\"\"", "7"};
    const char *index = "cache" SNAPSHOT "/model.safetensors.index.json";
    setenv("HF_HUB_CACHE", "cache", 1);
    put_snapshot("cache");
    for (int i = 0; i < COUNT(SHARDS); i++) {
        put_text(index, formatted("{\"weight_map\": {\"wte\": %s}}", SHARDS[i]));
        expect_refusal("index.json does not put wte in a .safetensors file");
    }
    put_text(index, "{\"weight_map\": []}");
    expect_refusal("has no weight_map");
    put_text("cache" MODEL "/refs/main", "../../..");
    expect_refusal("refs/main does not name a commit|delete it");
}

/* Only strings are compared here: nothing is sent. */
static void the_endpoint_is_one_scheme_host_and_port(void **state) {
    static const char *const ELSEWHERE[] = {"http://hub.test/a",
                                            "https://hub.test:8443/a",
                                            "https://hub.test.other.test/a",
                                            "https://hub.test@other.test/",
                                            "https://cdn.hub.test/a",
                                            "https://hub.tes"};
    const HubSettings settings = {.endpoint = "https://hub.test/mirror"};
    assert_true(hub_is_at_endpoint(&settings, "https://hub.test/api/a"));
    for (int i = 0; i < COUNT(ELSEWHERE); i++)
        expect(!hub_is_at_endpoint(&settings, ELSEWHERE[i]), "%s gets the token", ELSEWHERE[i]);
}

int main(void) {
    setenv("HF_HUB_OFFLINE", "1", 1);
    const struct CMUnitTest tests[] = {
        cli_test(a_name_is_two_plain_words),
        cli_test(each_variable_overrides_those_before_it),
        cli_test(weights_count_only_with_every_shard),
        cli_test(a_vit_is_not_used_without_its_image_settings),
        cli_test(files_in_the_cache_cannot_lead_out_of_it),
        cli_test(the_endpoint_is_one_scheme_host_and_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
