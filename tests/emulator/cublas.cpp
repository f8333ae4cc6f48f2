/* cuBLASLt: descriptors, the heuristic, and the rules that a matmul must keep. */
#include <cublasLt.h>
#include <string.h>

#include <map>
#include <vector>

#include "tests/emulator/emulator.h"
#include "tests/emulator/gemm.h"

enum { ALIGNMENT = 16, FULL_ALIGNMENT = 256 };
enum { A, B, C, D, BIAS, OPERANDS };
static const char *const NAMES[OPERANDS] = {"A", "B", "C", "D", "bias"};

/* Older headers lack the names. */
enum { ONE_SCALE = 0, OUTER_VECTORS = 3, OUTER_VECTORS_SINCE = 120900 };

struct Library {};

/* The types of the members are those that cublasLt.h gives the attributes. */
struct Description {
    int32_t transpose_a, transpose_b;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    void *bias;
    int32_t bias_type = -1; /* the one that goes with the other types */
    void *scales[2];        /* of A and B */
    int32_t scale_modes[2];
    int8_t fast_accum;
};

struct Preference {
    uint64_t workspace_bytes;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    uint32_t alignments[OPERANDS] = {FULL_ALIGNMENT, FULL_ALIGNMENT, FULL_ALIGNMENT,
                                     FULL_ALIGNMENT};
};

template <typename T> static const char *const KIND = "cuBLASLt handle";
template <> const char *const KIND<Description> = "matmul descriptor";
template <> const char *const KIND<Layout> = "matrix layout";
template <> const char *const KIND<Preference> = "matmul preference";

template <typename T, typename Handle> static cublasStatus_t create(Handle *out, T value) {
    if (call_fails()) return CUBLAS_STATUS_ALLOC_FAILED;
    handle_add(*out = (Handle) new T(value), KIND<T>);
    return CUBLAS_STATUS_SUCCESS;
}

template <typename T> static T &object(void *handle) {
    handle_check(handle, KIND<T>);
    return *(T *)handle;
}

template <typename T> static cublasStatus_t destroy(void *handle) {
    handle_remove(handle, KIND<T>);
    delete (T *)handle;
    return CUBLAS_STATUS_SUCCESS;
}

template <typename T> static cublasStatus_t set(T *attribute, const void *value, size_t bytes) {
    require(bytes == sizeof(T), "an attribute of %zu bytes is given %zu", sizeof(T), bytes);
    require(value, "an attribute is given a null address");
    if (call_fails()) return CUBLAS_STATUS_INTERNAL_ERROR;
    memcpy(attribute, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion() {
    return settings().cublas_version ? settings().cublas_version : CUBLAS_VERSION;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out) {
    return gpu_status() == cudaSuccess ? create(out, Library{}) : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t library) {
    finish_all_streams(); /* as the real call does */
    return destroy<Library>(library);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
    require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F,
            "a GEMM must compute and scale in plain fp32");
    return create(out, Description{});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
    return destroy<Description>(description);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
    Description &d = object<Description>(description);
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(&d.transpose_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(&d.transpose_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(&d.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(&d.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return set(&d.bias_type, value, bytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return set(&d.scales[A], value, bytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return set(&d.scales[B], value, bytes);
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM: return set(&d.fast_accum, value, bytes);
#if CUBLAS_VERSION >= 120900
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE: return set(&d.scale_modes[A], value, bytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE: return set(&d.scale_modes[B], value, bytes);
#endif
    default: broken("matmul attribute %d is not emulated", attribute);
    }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    require(type == CUDA_R_32F || type == CUDA_R_16BF || is_float8(type),
            "matrices of type %d are not emulated", type);
    return create(out, Layout{type, (int64_t)rows, (int64_t)cols, ld});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out) {
    return create(out, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
    Preference &p = object<Preference>(preference);
    switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return set(&p.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set(&p.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return set(&p.alignments[A], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return set(&p.alignments[B], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return set(&p.alignments[C], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return set(&p.alignments[D], value, bytes);
    default: broken("preference attribute %d is not emulated", attribute);
    }
}

static Matrix checked_layout(cublasLtMatrixLayout_t handle, const char *name) {
    const Layout &m = object<Layout>(handle);
    require(m.rows > 0 && m.cols > 0 && m.ld >= m.rows && m.ld <= INT32_MAX && m.cols <= INT32_MAX,
            "a GEMM's %s is %ld x %ld with leading dimension %ld", name, m.rows, m.cols, m.ld);
    require(m.rows * element_bytes(m) % ALIGNMENT == 0 && m.ld * element_bytes(m) % ALIGNMENT == 0,
            "a GEMM's %s has %ld rows and leading dimension %ld, not both multiples of 16 bytes",
            name, m.rows, m.ld);
    return {m};
}

static bool is_transposed(int32_t operation) {
    require(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T, "transposition %d", operation);
    return operation == CUBLAS_OP_T;
}

static bool has_known_types(const Gemm &g) {
    if (g.c.type != g.d.type || is_float8(g.d.type)) return false;
    if (is_float8(g.a.type) && is_float8(g.b.type))
        return g.a.type == CUDA_R_8F_E4M3 || g.b.type == CUDA_R_8F_E4M3;
    return g.a.type == g.b.type && (g.a.type == CUDA_R_16BF || g.d.type == CUDA_R_32F);
}

static int capability() {
    return 10 * settings().profile.major + settings().profile.minor;
}

static void check_float8(const Gemm &g) {
    enum { MULTIPLE = 16 };
    require(capability() >= 89, "sm_%d has no float8 GEMMs", capability());
    require(g.transpose_a && !g.transpose_b, "a float8 GEMM must be TN");
    require(g.d.rows % MULTIPLE == 0 && g.d.cols % MULTIPLE == 0,
            "a float8 GEMM's D is %ld x %ld, not both multiples of 16", g.d.rows, g.d.cols);
}

/* Those of A or of B, which has this many lines. */
static Matrix checked_scales(const Description &op, int operand, int64_t lines) {
    int32_t mode = op.scale_modes[operand];
    require(is_aligned(op.scales[operand], ALIGNMENT), "a GEMM's %s scale is not aligned to 16",
            NAMES[operand]);
    require(mode == ONE_SCALE || mode == OUTER_VECTORS, "scale mode %d is not emulated", mode);
    require(op.scale_modes[A] == op.scale_modes[B], "only one of A and B has a vector of scales");
    if (mode == OUTER_VECTORS) {
        require(capability() == 90, "sm_%d takes no vectors of scales", capability());
        require(cublasLtGetVersion() >= OUTER_VECTORS_SINCE,
                "cuBLASLt %zu takes no vectors of scales", cublasLtGetVersion());
        require(op.scales[operand], "a GEMM's vector of scales is null");
    }
    int64_t count = mode == OUTER_VECTORS ? lines : op.scales[operand] != NULL;
    return {{CUDA_R_32F, count, 1, count}, (char *)op.scales[operand]};
}

static Matrix checked_bias(const Description &op, const Gemm &g) {
    if (op.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return {};
    require(op.epilogue == CUBLASLT_EPILOGUE_BIAS, "epilogue %u is not emulated", op.epilogue);
    cudaDataType type = is_float8(g.a.type) ? CUDA_R_16BF : g.d.type;
    require(op.bias_type == -1 || op.bias_type == type, "a GEMM's bias must %s",
            is_float8(g.a.type) ? "be bf16 beside float8" : "have D's type");
    return {{type, g.d.rows, 1, g.d.rows}, (char *)op.bias};
}

/* The matmul that the descriptors describe. Its only pointers are the bias and the scales. */
static Gemm checked_problem(cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a,
                            cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                            cublasLtMatrixLayout_t d) {
    const Description &op = object<Description>(description);
    Gemm g = {checked_layout(a, "A"), checked_layout(b, "B"), checked_layout(c, "C"),
              checked_layout(d, "D")};
    g.transpose_a = is_transposed(op.transpose_a), g.transpose_b = is_transposed(op.transpose_b);
    int64_t m = g.transpose_a ? g.a.cols : g.a.rows, k = g.transpose_a ? g.a.rows : g.a.cols;
    int64_t n = g.transpose_b ? g.b.rows : g.b.cols, k_of_b = g.transpose_b ? g.b.cols : g.b.rows;
    require(k == k_of_b && g.c.rows == m && g.c.cols == n && g.d.rows == m && g.d.cols == n,
            "a GEMM's shapes disagree: (%ld, %ld) * (%ld, %ld) + (%ld, %ld) into (%ld, %ld)", m, k,
            k_of_b, n, g.c.rows, g.c.cols, g.d.rows, g.d.cols);
    require(has_known_types(g), "cuBLASLt has no GEMM for types %d * %d + %d into %d", g.a.type,
            g.b.type, g.c.type, g.d.type);
    g.a_scales = checked_scales(op, A, m), g.b_scales = checked_scales(op, B, n);
    g.bias = checked_bias(op, g);
    g.fast_accum = op.fast_accum;
    if (is_float8(g.a.type))
        check_float8(g);
    else
        require(!g.a_scales.data && !g.b_scales.data && !g.fast_accum,
                "only a float8 GEMM takes scales or fast sums");
    return g;
}

/* What the heuristic was asked and what it was promised. An algorithm holds its number here. */
struct Search {
    std::vector<int64_t> problem;
    Preference preference;
};
static std::vector<Search> searches;
static const uint64_t ALGORITHM_MARK = 0x616c676f;

static std::vector<int64_t> fingerprint(const Gemm &g) {
    std::vector<int64_t> numbers = {g.transpose_a, g.transpose_b, g.fast_accum};
    for (const Matrix &m : {g.a, g.b, g.c, g.d, g.bias, g.a_scales, g.b_scales})
        numbers.insert(numbers.end(), {m.type, m.rows, m.cols, m.ld});
    return numbers;
}

/* The algorithm is the most demanding that the preference allows: it takes all the workspace, and
 * relies on all the alignment. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t library,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
    object<Library>(library);
    Gemm g = checked_problem(description, a, b, c, d);
    Preference p = object<Preference>(preference);
    require(wanted > 0, "the heuristic is asked for %d algorithms", wanted);
    require(!(p.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
            "the reduction schemes let split-K round its partial sums to D's type");
    uintptr_t bias = (uintptr_t)g.bias.data | FULL_ALIGNMENT;
    p.alignments[BIAS] = bias & -bias;
    if (call_fails()) return CUBLAS_STATUS_INTERNAL_ERROR;
    *found = settings().no_algorithm ? 0 : 1;
    if (*found == 0) return CUBLAS_STATUS_SUCCESS;
    results[0] = {{{ALGORITHM_MARK, searches.size()}}, p.workspace_bytes, CUBLAS_STATUS_SUCCESS, 1};
    searches.push_back({fingerprint(g), p});
    return CUBLAS_STATUS_SUCCESS;
}

static void check_algorithm(const Gemm &g, const cublasLtMatmulAlgo_t *algorithm,
                            size_t workspace_bytes) {
    require(algorithm && algorithm->data[0] == ALGORITHM_MARK &&
                algorithm->data[1] < searches.size(),
            "a GEMM's algorithm did not come from the heuristic");
    const auto &[problem, preference] = searches[algorithm->data[1]];
    require(problem == fingerprint(g), "a GEMM's algorithm was found for another problem");
    require(workspace_bytes >= preference.workspace_bytes,
            "a GEMM's algorithm needs %lu bytes of workspace and gets %zu",
            preference.workspace_bytes, workspace_bytes);
    const Matrix *operands[OPERANDS] = {&g.a, &g.b, &g.c, &g.d, &g.bias};
    for (int i = 0; i < OPERANDS; i++) {
        uint32_t alignment = std::max<uint32_t>(preference.alignments[i], ALIGNMENT);
        require(is_aligned(operands[i]->data, alignment), "a GEMM's %s is not aligned to %u bytes",
                NAMES[i], alignment);
    }
}

static void check_workspace(const void *workspace, int stream) {
    static std::map<const void *, int> owners;
    require(workspace && is_aligned(workspace, FULL_ALIGNMENT),
            "a GEMM's workspace is null or not aligned to 256 bytes");
    require(owners.try_emplace(workspace, stream).first->second == stream,
            "two streams share a GEMM workspace");
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t library, cublasLtMatmulDesc_t description,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    object<Library>(library);
    Gemm g = checked_problem(description, a_layout, b_layout, c_layout, d_layout);
    require(alpha && beta, "a GEMM's alpha or beta is null");
    g.alpha = *(const float *)alpha, g.beta = *(const float *)beta;
    require(a && b && d && (c || g.beta == 0) && (g.bias.data || g.bias.rows == 0),
            "a GEMM's operand is null");
    g.a.data = (char *)a, g.b.data = (char *)b, g.c.data = (char *)c, g.d.data = (char *)d;
    check_algorithm(g, algorithm, workspace_bytes);
    if (g.beta == 0) g.c.data = NULL;
    if (workspace_bytes > 0) check_workspace(workspace, stream_number(stream));
    int64_t floats = workspace_bytes / sizeof(float);
    if (floats > 0) g.workspace = {{CUDA_R_32F, floats, 1, floats}, (char *)workspace};
    gemm_check_memory(g);
    if (call_fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
    if (settings().refuses_matmuls) return CUBLAS_STATUS_NOT_SUPPORTED;
    counts.gemms++;
    counts.float8_gemms += is_float8(g.a.type);
    counts.fast_gemms += g.fast_accum;
    enqueue(stream, {"gemm", 0, [g] { gemm_run(g); }});
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED: return "the resource allocation failed";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_INTERNAL_ERROR: return "an internal operation failed";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the requested functionality is not supported";
    default: return "<unknown>";
    }
}
