#include "data/tables/duckdb.h"

#include <dlfcn.h>

#include "base/file.h"
#include "base/machine.h"

#define LIBRARY "libduckdb.so"
#define PREFIX "~/.cache/nibble/duckdb" /* where scripts/install-packages puts it */

typedef struct {
    uint64_t opaque[6];
} Result;

typedef struct {
    uint32_t length;
    char opaque[12];
} String;

/* Handles are opaque pointers, and a function that returns an int returns 0 for success. */
// clang-format off
#define EACH_FUNCTION(X)                                                                           \
    X(int, create_config, (void **config))                                                         \
    X(int, set_config, (void *config, const char *name, const char *value))                        \
    X(void, destroy_config, (void **config))                                                       \
    X(int, open_ext, (const char *path, void **instance, void *config, char **error))              \
    X(void, close, (void **instance))                                                              \
    X(int, connect, (void *instance, void **connection))                                           \
    X(void, disconnect, (void **connection))                                                       \
    X(int, prepare, (void *connection, const char *sql, void **statement))                         \
    X(const char *, prepare_error, (void *statement))                                              \
    X(int, bind_varchar, (void *statement, uint64_t number, const char *value))                    \
    X(int, execute_prepared_streaming, (void *statement, Result *result))                          \
    X(void, destroy_prepare, (void **statement))                                                   \
    X(const char *, result_error, (Result *result))                                                \
    X(void, destroy_result, (Result *result))                                                      \
    X(void *, fetch_chunk, (Result result))                                                        \
    X(uint64_t, data_chunk_get_size, (void *chunk))                                                \
    X(void *, data_chunk_get_vector, (void *chunk, uint64_t column))                               \
    X(void, destroy_data_chunk, (void **chunk))                                                    \
    X(void *, vector_get_data, (void *vector))                                                     \
    X(const char *, string_t_data, (String *string))
// clang-format on

static struct {
#define DECLARE(type, function, parameters) type(*function) parameters; // NOLINT(*-parentheses)
    EACH_FUNCTION(DECLARE)
} duckdb;

static const char *const SETTINGS[][2] = {
    {"autoinstall_known_extensions", "false"},
    {"autoload_known_extensions", "false"},
    {"temp_directory", ""},
    {"threads", "1"},
    {"memory_limit", "4GiB"}, /* 2,048 rows are converted at once, at several times their size */
};

struct Database {
    void *instance, *connection, *statement, *chunk;
    Result result;
    uint64_t row; /* the next one in the chunk */
};

static bool load_library(Arena *arena, Error *err) {
    const char *installed = path_expand_home(PREFIX "/lib/" LIBRARY, arena, err);
    if (!installed) return false;
    void *library = dlopen(path_exists(installed) ? installed : LIBRARY, RTLD_NOW);
    if (!library)
        return fail(err,
                    "Parquet needs DuckDB's library (%s); install it with `micromamba create "
                    "--prefix " PREFIX " --channel conda-forge libduckdb=1.5` or, if you have it, "
                    "add its folder to LD_LIBRARY_PATH",
                    dlerror());
#define FIND(type, function, parameters)                                                           \
    &&(machine_function(&duckdb.function, library, "duckdb_" #function) ||                         \
       fail(err, LIBRARY " has no function duckdb_" #function "; install DuckDB 1.5"))
    return true EACH_FUNCTION(FIND);
}

/* DuckDB's destructors accept a handle that is NULL, and leave it so. */
static void end_statement(Database *d) {
    duckdb.destroy_data_chunk(&d->chunk);
    duckdb.destroy_result(&d->result);
    duckdb.destroy_prepare(&d->statement);
}

static void close_database(void *database) {
    Database *d = database;
    end_statement(d);
    duckdb.disconnect(&d->connection);
    duckdb.close(&d->instance);
}

Database *database_open(Arena *arena, Error *err) {
    Database *d = arena_array(arena, 1, sizeof *d, err);
    if (!d || !load_library(arena, err) || !arena_adopt(arena, close_database, d, err)) return NULL;
    void *config = NULL;
    bool ok = duckdb.create_config(&config) == 0;
    for (int64_t i = 0; ok && i < COUNT(SETTINGS); i++)
        ok = duckdb.set_config(config, SETTINGS[i][0], SETTINGS[i][1]) == 0;
    ok = ok && duckdb.open_ext(NULL, &d->instance, config, NULL) == 0 &&
         duckdb.connect(d->instance, &d->connection) == 0;
    duckdb.destroy_config(&config);
    if (!ok) error_set(err, ERROR_FAILURE, LIBRARY " does not start; install DuckDB 1.5");
    return ok ? d : NULL;
}

/* Only the first line: the others quote the statement, or advise on settings. */
static bool fail_with(const char *message, Error *err) {
    if (!message) message = "DuckDB gives no reason";
    return fail(err, "%.*s", (int)strcspn(message, "\n"), message);
}

bool database_run(Database *d, const char *sql, const char *parameter, Error *err) {
    end_statement(d);
    if (duckdb.prepare(d->connection, sql, &d->statement) != 0 ||
        (parameter && duckdb.bind_varchar(d->statement, 1, parameter) != 0))
        return fail_with(duckdb.prepare_error(d->statement), err);
    return duckdb.execute_prepared_streaming(d->statement, &d->result) == 0 ||
           fail_with(duckdb.result_error(&d->result), err);
}

bool database_next(Bytes *text, Database *d, Error *err) {
    *text = (Bytes){0};
    while (!d->chunk || d->row == duckdb.data_chunk_get_size(d->chunk)) {
        duckdb.destroy_data_chunk(&d->chunk);
        d->row = 0;
        /* No chunk means the end, or an error on the way. */
        if (!(d->chunk = duckdb.fetch_chunk(d->result)))
            return !duckdb.result_error(&d->result) ||
                   fail_with(duckdb.result_error(&d->result), err);
    }
    String *column = duckdb.vector_get_data(duckdb.data_chunk_get_vector(d->chunk, 0));
    String *value = &column[d->row++];
    *text = (Bytes){(char *)duckdb.string_t_data(value), value->length};
    return true;
}
