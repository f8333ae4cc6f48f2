/* cuBLASLt's rules, and the arithmetic of its mock. */
#include "tests/emulator/tests/cases.h"

#include <cublasLt.h>
#include <dlfcn.h>

enum { M = 24, N = 7, K = 16, LD = 32, WORKSPACE = 1024 };

/* Small whole numbers: bf16 holds each exactly, and any sum here, which stays under 256. */
static float element(int matrix, int64_t i) {
    return (float)(random_bits(random_fold(0, matrix), i) % 5) - 2;
}

/* Of 0, 1 and 2 with their signs. */
static char code(float x, cudaDataType type) {
    int one = type == CUDA_R_8F_E4M3 ? 0x38 : 0x3c;
    return (char)((x < 0 ? 0x80 : 0) | (x == 0 ? 0 : fabsf(x) == 1 ? one : 0x40));
}

static char *matrix(cudaStream_t stream, int number, cudaDataType type) {
    auto value = [=](int64_t i) { return element(number, i); };
    if (type == CUDA_R_32F) return (char *)uploaded<float>(stream, LD * LD, value);
    if (type != CUDA_R_16BF)
        return uploaded<char>(stream, LD * LD, [=](int i) { return code(value(i), type); });
    return (char *)uploaded<uint16_t>(stream, LD * LD,
                                      [=](int i) { return bf16_nearest(value(i)); });
}

static cublasLtMatrixLayout_t layout(cudaDataType type, int rows, int cols, int ld = LD) {
    cublasLtMatrixLayout_t made;
    ok(cublasLtMatrixLayoutCreate(&made, type, rows, cols, ld));
    return made;
}

template <typename T>
static void set(cublasLtMatmulDesc_t op, cublasLtMatmulDescAttributes_t attribute, T value) {
    ok(cublasLtMatmulDescSetAttribute(op, attribute, &value, sizeof value));
}

template <typename T>
static void set(cublasLtMatmulPreference_t p, cublasLtMatmulPreferenceAttributes_t a, T value) {
    ok(cublasLtMatmulPreferenceSetAttribute(p, a, &value, sizeof value));
}

/* D = 2 A B + beta C + bias, set up for the caller to alter. */
struct TestMatmul {
    cudaStream_t stream = new_stream();
    cudaDataType out;
    char *a, *b, *c, *d, *bias, *workspace = on_device<char>(2 * WORKSPACE);
    size_t workspace_bytes = WORKSPACE;
    float alpha = 2, beta = 1;
    cublasLtHandle_t library;
    cublasLtMatmulDesc_t op;
    cublasLtMatrixLayout_t a_layout, b_layout, c_layout, d_layout;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t choice = {};
};

static TestMatmul matmul(cudaDataType in, cudaDataType out, bool flip_a, bool flip_b, int n) {
    TestMatmul p;
    p.out = out;
    p.a = matrix(p.stream, 0, in), p.b = matrix(p.stream, 1, in), p.c = matrix(p.stream, 2, out);
    p.bias = matrix(p.stream, 3, out), p.d = matrix(p.stream, 4, out);
    p.a_layout = flip_a ? layout(in, K, M) : layout(in, M, K);
    p.b_layout = flip_b ? layout(in, n, K) : layout(in, K, n);
    p.c_layout = p.d_layout = layout(out, M, n);
    ok(cublasLtCreate(&p.library));
    ok(cublasLtMatmulDescCreate(
        &p.op, planted("TF32") ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(p.op, CUBLASLT_MATMUL_DESC_TRANSA, flip_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(p.op, CUBLASLT_MATMUL_DESC_TRANSB, flip_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(p.op, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(p.op, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
    ok(cublasLtMatmulPreferenceCreate(&p.preference));
    set(p.preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, (uint64_t)WORKSPACE);
    if (!planted("any reduction scheme"))
        set(p.preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
            CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    return p;
}

static TestMatmul usual_matmul() {
    return matmul(CUDA_R_16BF, CUDA_R_16BF, true, false, N);
}

static int search(TestMatmul *p) {
    int found;
    ok(cublasLtMatmulAlgoGetHeuristic(p->library, p->op, p->a_layout, p->b_layout, p->c_layout,
                                      p->d_layout, p->preference, 1, &p->choice, &found));
    return found;
}

static void multiply(const TestMatmul &p) {
    ok(cublasLtMatmul(p.library, p.op, &p.alpha, p.a, p.a_layout, p.b, p.b_layout, &p.beta, p.c,
                      p.c_layout, p.d, p.d_layout, &p.choice.algo, p.workspace, p.workspace_bytes,
                      p.stream));
}

enum Addend { NULL_C, UNREAD_C, RESIDUAL, IN_PLACE };

static void check_matmul(cudaDataType in, cudaDataType out, bool flip_a, bool flip_b, int addend) {
    int n = flip_b ? 8 : N;
    TestMatmul p = matmul(in, out, flip_a, flip_b, n);
    if (addend == NULL_C) p.beta = 0, p.c = NULL;
    if (addend == UNREAD_C) p.beta = 0, p.c = (char *)on_device<float>(LD * LD);
    if (addend == IN_PLACE) p.c = p.d;
    want(search(&p) == 1);
    multiply(p);
    p.alpha = p.beta = NAN; /* they were read when the matmul was queued */
    char *d = downloaded(p.stream, p.d, LD * LD * (out == CUDA_R_32F ? 4 : 2));
    for (int i = 0; i < LD * LD; i++) {
        int row = i % LD, col = i / LD;
        float sum = element(3, row);
        if (addend >= RESIDUAL) sum += element(addend == RESIDUAL ? 2 : 4, i);
        for (int k = 0; k < K; k++)
            sum += 2 * element(0, flip_a ? k + row * LD : row + k * LD) *
                   element(1, flip_b ? col + k * LD : k + col * LD);
        float got = out == CUDA_R_32F ? ((float *)d)[i] : bf16_to_float(((uint16_t *)d)[i]);
        want(got == (row < M && col < n ? sum : element(4, i)));
    }
}

static void arithmetic() {
    for (int flips = 0; flips < 4; flips++)
        for (int addend = NULL_C; addend <= IN_PLACE; addend++) {
            check_matmul(CUDA_R_16BF, CUDA_R_16BF, flips & 1, flips & 2, addend);
            check_matmul(CUDA_R_16BF, CUDA_R_32F, flips & 1, flips & 2, addend);
            check_matmul(CUDA_R_32F, CUDA_R_32F, flips & 1, flips & 2, addend);
        }
}

static void descriptors() {
    TestMatmul p = usual_matmul();
    if (planted("a workspace limit of 4 bytes"))
        set(p.preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, (uint32_t)WORKSPACE);
    if (planted("a bool for an enum")) set(p.op, CUBLASLT_MATMUL_DESC_TRANSA, true);
    if (planted("an odd leading dimension")) p.a_layout = layout(CUDA_R_16BF, K, M, K + 4);
    if (planted("a short leading dimension")) p.a_layout = layout(CUDA_R_16BF, K, M, K - 8);
    if (planted("an odd extent")) p.a_layout = layout(CUDA_R_16BF, K - 1, M);
    if (planted("a forgotten transposition")) set(p.op, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
    if (planted("bf16 times fp32")) p.b_layout = layout(CUDA_R_32F, K, N);
    if (planted("C and D of two types")) p.c_layout = layout(CUDA_R_32F, M, N);
    set(p.op, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, planted("an fp32 bias") ? CUDA_R_32F : p.out);
    if (planted("a destroyed layout")) ok(cublasLtMatrixLayoutDestroy(p.a_layout));
    want(search(&p) == 1);
}

static void operands() {
    TestMatmul p = usual_matmul();
    uint32_t promise = planted("8-byte alignment") ? 8 : 16;
    if (!planted("less alignment than was promised"))
        set(p.preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, promise);
    p.a += promise;
    if (!planted("no search")) want(search(&p) == 1);
    if (planted("another problem's algorithm")) p.a_layout = layout(CUDA_R_16BF, K, M, K);
    if (planted("a less aligned bias")) set(p.op, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias + 16);
    if (planted("a null C with beta 1")) p.c = NULL;
    if (planted("B in host memory")) p.b = pinned<char>(LD * LD * 2);
    if (planted("D past its allocation")) p.d += LD * LD * 2 - 256;
    if (planted("D over B")) p.d = p.b;
    if (planted("C partly over D")) p.c = p.d + 256;
    if (planted("a small workspace")) p.workspace_bytes -= 256;
    if (planted("a misaligned workspace")) p.workspace += 128;
    if (planted("a workspace over A")) p.workspace = p.a - promise;
    multiply(p);
    if (planted("one workspace for two streams")) p.stream = new_stream();
    multiply(p);
}

/* B and D are the upper and the lower rows of one buffer. */
static void interleaved() {
    TestMatmul p = usual_matmul();
    p.b_layout = layout(CUDA_R_16BF, K, N, K + M), p.d_layout = layout(CUDA_R_16BF, M, N, K + M);
    p.d = p.b + 2 * (planted("interleaved matrices that touch") ? K + 8 : K);
    set(p.preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 16);
    want(search(&p) == 1);
    multiply(p);
}

static void scratch() {
    TestMatmul p = usual_matmul();
    char *kept = p.workspace + WORKSPACE - planted("data kept in the workspace");
    ok(cudaMemsetAsync(kept, 1, 1, p.stream));
    want(search(&p) == 1);
    multiply(p);
    want(*downloaded(p.stream, kept, 1) == 1);
}

static void no_algorithm() {
    TestMatmul p = usual_matmul();
    want(search(&p) == 0);
}

static const cudaDataType E4 = CUDA_R_8F_E4M3, E5 = CUDA_R_8F_E5M2;
enum { M8 = 32, N8 = 16 };

/* A TN matmul of M8 x N8 with a bf16 bias, and as yet without scales. */
static TestMatmul float8_matmul(cudaDataType a, cudaDataType b, cudaDataType out) {
    TestMatmul p = matmul(CUDA_R_16BF, out, true, false, N);
    p.a = matrix(p.stream, 0, a), p.b = matrix(p.stream, 1, b);
    p.a_layout = layout(a, K, M8), p.b_layout = layout(b, K, N8);
    p.c_layout = p.d_layout = layout(out, M8, N8);
    set(p.op, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias = matrix(p.stream, 3, CUDA_R_16BF));
    return p;
}

static void use_vectors(const TestMatmul &p, bool for_a, bool for_b) {
#if CUBLAS_VERSION >= 120900
    const cublasLtMatmulMatrixScale_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    if (for_a) set(p.op, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode);
    if (for_b) set(p.op, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
#else
    skip_case("these headers have no vectors of scales");
#endif
}

/* Powers of two, so that the results stay exact. */
static float scale(int operand, int64_t line) {
    return (operand + line) % 3 ? 1 : operand ? -1 : 0.5f;
}

enum Scales { NO_SCALES, ONE_EACH, VECTORS };

/* The scales are written after the search, by work that has not run when the matmul is queued. */
static void check_float8_matmul(cudaDataType a, cudaDataType b, cudaDataType out, Scales kind) {
    TestMatmul p = float8_matmul(a, b, out);
    float *scales = on_device<float>(2 * LD);
    if (kind != NO_SCALES) set(p.op, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales);
    if (kind != NO_SCALES) set(p.op, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales + LD);
    if (kind == VECTORS) use_vectors(p, true, true);
    want(search(&p) == 1);
    float *values = uploaded<float>(p.stream, 2 * LD, [](int i) { return scale(i / LD, i % LD); });
    if (!planted("scales written after the matmul")) copy(p.stream, scales, values, 2 * LD);
    multiply(p);
    copy(p.stream, scales, values, 2 * LD);
    char *d = downloaded(p.stream, p.d, LD * LD * (out == CUDA_R_32F ? 4 : 2));
    for (int i = 0; i < M8 * N8; i++) {
        int row = i % LD, col = i / LD;
        float sum = 0;
        for (int k = 0; k < K; k++) sum += 2 * element(0, k + row * LD) * element(1, k + col * LD);
        if (kind != NO_SCALES)
            sum *= scale(0, kind == VECTORS ? row : 0) * scale(1, kind == VECTORS ? col : 0);
        float got = out == CUDA_R_32F ? ((float *)d)[i] : bf16_to_float(((uint16_t *)d)[i]);
        want(got == sum + element(2, i) + element(3, row));
    }
}

template <Scales KIND> static void float8_arithmetic() {
    for (cudaDataType out : {CUDA_R_16BF, CUDA_R_32F}) {
        check_float8_matmul(E4, E4, out, KIND);
        check_float8_matmul(E4, E5, out, KIND);
        check_float8_matmul(E5, E4, out, KIND);
    }
}

static void float8_descriptors() {
    TestMatmul p = float8_matmul(E5, planted("E5M2 times E5M2") ? E5 : E4, CUDA_R_32F);
    if (planted("float8 times bf16")) p.b_layout = layout(CUDA_R_16BF, K, N8);
    if (planted("float8 sums")) p.c_layout = p.d_layout = layout(E4, M8, N8);
    if (planted("float8 as TT")) set(p.op, CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
    if (planted("float8 as NN"))
        set(p.op, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N), p.a_layout = layout(E5, M8, K);
    if (planted("a float8 depth of 8"))
        p.a_layout = layout(E5, 8, M8), p.b_layout = layout(E4, 8, N8);
    if (planted("a float8 leading dimension of 24")) p.a_layout = layout(E5, K, M8, 24);
    if (planted("24 lines of A"))
        p.a_layout = layout(E5, K, 24), p.c_layout = p.d_layout = layout(p.out, 24, N8);
    if (planted("8 lines of B"))
        p.b_layout = layout(E4, K, 8), p.c_layout = p.d_layout = layout(p.out, M8, 8);
    set(p.op, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
        planted("an fp32 bias beside float8") ? CUDA_R_32F : CUDA_R_16BF);
    if (planted("an int for fast sums")) set(p.op, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
    if (planted("a scale by value")) set(p.op, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 1.0f);
    if (planted("a scale for D")) set(p.op, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, p.c);
    set(p.op, CUBLASLT_MATMUL_DESC_FAST_ACCUM, (int8_t)1);
    want(search(&p) == 1);
    if (planted("an algorithm for other sums"))
        set(p.op, CUBLASLT_MATMUL_DESC_FAST_ACCUM, (int8_t)0);
    multiply(p);
}

static void float8_in_bf16s_place() {
    TestMatmul p = planted("float8 on sm_80") || planted("float8 on sm_86")
                       ? float8_matmul(E4, E4, CUDA_R_16BF)
                       : usual_matmul();
    if (planted("a scale for bf16")) set(p.op, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, p.c);
    if (planted("fast sums of bf16")) set(p.op, CUBLASLT_MATMUL_DESC_FAST_ACCUM, (int8_t)1);
    want(search(&p) == 1);
}

static void single_scales() {
    TestMatmul p = float8_matmul(E4, E4, CUDA_R_16BF);
    float *one = planted("a scale in host memory") ? pinned<float>(8) : on_device<float>(8);
    float *all = on_device<float>(M8);
    set(p.op, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, all);
    set(p.op, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        planted("a scale in the workspace") ? (float *)p.workspace
                                            : one + planted("a misaligned scale"));
    for (const char *where : {"sm_89", "sm_100", "sm_120", "cuBLASLt 12.8"})
        if (planted((std::string("vectors of scales on ") + where).c_str()))
            use_vectors(p, true, true);
    want(search(&p) == 1);
    multiply(p);
}

static void vectors_of_scales() {
    TestMatmul p = float8_matmul(E4, E4, CUDA_R_16BF);
    use_vectors(p, true, !planted("a vector for A alone"));
    set(p.op, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
        on_device<float>(planted("a short vector") ? N8 : M8));
    if (!planted("a null vector"))
        set(p.op, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, on_device<float>(N8));
    want(search(&p) == 1);
    multiply(p);
}

extern "C" void *__real_dlopen(const char *path, int flags);
#define FROM(library, function) ((decltype(&(function)))dlsym(library, #function))

/* The mock demands exactly these sizes. The real library must take them, and not half of them. */
static void try_sizes(void *library, bool is_real) {
    cublasLtMatmulDesc_t op;
    cublasLtMatmulPreference_t preference;
    ok(FROM(library, cublasLtMatmulDescCreate)(&op, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    ok(FROM(library, cublasLtMatmulPreferenceCreate)(&preference));
    auto describe = [&](cublasLtMatmulDescAttributes_t attribute, uint64_t value, size_t bytes) {
        auto call = FROM(library, cublasLtMatmulDescSetAttribute);
        ok(call(op, attribute, &value, bytes));
        want(!is_real || call(op, attribute, &value, bytes / 2) == CUBLAS_STATUS_INVALID_VALUE);
    };
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, uint64_t value,
                      size_t bytes) {
        auto call = FROM(library, cublasLtMatmulPreferenceSetAttribute);
        ok(call(preference, attribute, &value, bytes));
        want(!is_real || call(preference, attribute, &value, bytes / 2) != CUBLAS_STATUS_SUCCESS);
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T, 4);
    describe(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T, 4);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS, 4);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 256, 8);
    describe(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, CUDA_R_16BF, 4);
    describe(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 256, 8);
    describe(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 256, 8);
    describe(CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1, 1);
#if CUBLAS_VERSION >= 120900
    describe(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, 4);
    describe(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, 4);
#endif
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE, 8);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 16, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 16, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 16, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 16, 4);
}

static void sizes_of_the_mock() {
    int major = CUBLAS_VER_MAJOR - planted("another version's library");
    try_sizes(dlopen(("libcublasLt.so." + std::to_string(major)).c_str(), RTLD_NOW), false);
}

static void sizes_of_the_real_library() {
    void *library = __real_dlopen(REAL_CUBLASLT, RTLD_NOW);
    if (!library) skip_case(dlerror());
    try_sizes(library, true);
}

const std::vector<Case> CASES = {
    {arithmetic, "every type, transposition and addend"},
    {descriptors, "TF32", "plain fp32"},
    {descriptors, "any reduction scheme", "split-K"},
    {descriptors, "a workspace limit of 4 bytes", "of 8 bytes is given 4"},
    {descriptors, "a bool for an enum", "of 4 bytes is given 1"},
    {descriptors, "an odd leading dimension", "multiples of 16 bytes"},
    {descriptors, "a short leading dimension", "with leading dimension 8"},
    {descriptors, "an odd extent", "multiples of 16 bytes"},
    {descriptors, "a forgotten transposition", "shapes disagree"},
    {descriptors, "bf16 times fp32", "no GEMM for types"},
    {descriptors, "C and D of two types", "no GEMM for types"},
    {descriptors, "an fp32 bias", "must have D's type"},
    {descriptors, "a destroyed layout", "is no matrix layout"},
    {operands, "8-byte alignment", "A is not aligned to 16"},
    {operands, "less alignment than was promised", "A is not aligned to 256"},
    {operands, "a less aligned bias", "bias is not aligned to 256"},
    {operands, "no search", "did not come from the heuristic"},
    {operands, "another problem's algorithm", "for another problem"},
    {operands, "a null C with beta 1", "operand is null"},
    {operands, "B in host memory", "B is not device memory"},
    {operands, "D past its allocation", "past the end", "DRY=1"},
    {operands, "D over B", "B overlaps D"},
    {operands, "C partly over D", "C overlaps D"},
    {operands, "a small workspace", "needs 1024 bytes of workspace"},
    {operands, "a misaligned workspace", "not aligned to 256"},
    {operands, "a workspace over A", "A overlaps the workspace"},
    {operands, "one workspace for two streams", "share"},
    {interleaved, "interleaved matrices that touch", "B overlaps D"},
    {scratch, "data kept in the workspace", WRONG},
    {float8_arithmetic<NO_SCALES>, "every pair of float8 types, on sm_89", NULL, "CARD=sm_89"},
    {float8_arithmetic<ONE_EACH>, "scales written after the matmul", WRONG, "CARD=sm_120"},
    {float8_arithmetic<VECTORS>, "a scale for each row and each column"},
    {float8_descriptors, "E5M2 times E5M2", "no GEMM for types"},
    {float8_descriptors, "float8 times bf16", "no GEMM for types"},
    {float8_descriptors, "float8 sums", "no GEMM for types"},
    {float8_descriptors, "float8 as TT", "must be TN"},
    {float8_descriptors, "float8 as NN", "must be TN", "CARD=sm_100"},
    {float8_descriptors, "a float8 depth of 8", "multiples of 16 bytes"},
    {float8_descriptors, "a float8 leading dimension of 24", "multiples of 16 bytes"},
    {float8_descriptors, "24 lines of A", "D is 24 x 16"},
    {float8_descriptors, "8 lines of B", "D is 32 x 8"},
    {float8_descriptors, "an fp32 bias beside float8", "must be bf16"},
    {float8_descriptors, "an int for fast sums", "of 1 bytes is given 4"},
    {float8_descriptors, "a scale by value", "of 8 bytes is given 4"},
    {float8_descriptors, "a scale for D", "attribute 20 is not emulated"},
    {float8_descriptors, "an algorithm for other sums", "for another problem"},
    {float8_in_bf16s_place, "float8 on sm_80", "sm_80 has no float8", "CARD=sm_80"},
    {float8_in_bf16s_place, "float8 on sm_86", "sm_86 has no float8", "CARD=sm_86"},
    {float8_in_bf16s_place, "a scale for bf16", "only a float8 GEMM"},
    {float8_in_bf16s_place, "fast sums of bf16", "only a float8 GEMM"},
    {single_scales, "a scale in host memory", "B scale is not device memory"},
    {single_scales, "a misaligned scale", "B scale is not aligned"},
    {single_scales, "a scale in the workspace", "B scale overlaps the workspace"},
#if CUBLAS_VERSION >= 120900
    {single_scales, "vectors of scales on sm_89", "sm_89 takes no vectors", "CARD=sm_89"},
    {single_scales, "vectors of scales on sm_100", "sm_100 takes no vectors", "CARD=sm_100"},
    {single_scales, "vectors of scales on sm_120", "sm_120 takes no vectors", "CARD=sm_120"},
    {single_scales, "vectors of scales on cuBLASLt 12.8", "120800 takes no vectors",
     "CUBLAS_VERSION=120800"},
#endif
    {vectors_of_scales, "a vector for A alone", "only one of A and B"},
    {vectors_of_scales, "a short vector", "past the end"},
    {vectors_of_scales, "a null vector", "vector of scales is null"},
    {no_algorithm, "the heuristic finds nothing", NULL, "NO_ALGORITHM=1"},
    {sizes_of_the_mock, "another version's library", "not the library that the headers describe"},
    {sizes_of_the_real_library, "the real library takes the same attribute sizes"},
};
