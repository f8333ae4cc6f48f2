/* cuBLASLt's rules, and the arithmetic of its double. */
#include "tests/emulator/tests/cases.h"

#include <cublasLt.h>
#include <dlfcn.h>

enum { M = 24, N = 7, K = 16, LD = 32, WORKSPACE = 1024 };

/* Small whole numbers: bf16 holds each exactly, and any sum here, which stays under 256. */
static float element(int matrix, int64_t i) {
    return (float)(random_bits(random_fold(0, matrix), i) % 5) - 2;
}

static char *matrix(cudaStream_t stream, int number, cudaDataType type) {
    auto value = [=](int64_t i) { return element(number, i); };
    if (type == CUDA_R_32F) return (char *)uploaded<float>(stream, LD * LD, value);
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
struct Product {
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

static Product product(cudaDataType in, cudaDataType out, bool flip_a, bool flip_b, int n) {
    Product p;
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

static Product usual_product() {
    return product(CUDA_R_16BF, CUDA_R_16BF, true, false, N);
}

static int search(Product *p) {
    int found;
    ok(cublasLtMatmulAlgoGetHeuristic(p->library, p->op, p->a_layout, p->b_layout, p->c_layout,
                                      p->d_layout, p->preference, 1, &p->choice, &found));
    return found;
}

static void multiply(const Product &p) {
    ok(cublasLtMatmul(p.library, p.op, &p.alpha, p.a, p.a_layout, p.b, p.b_layout, &p.beta, p.c,
                      p.c_layout, p.d, p.d_layout, &p.choice.algo, p.workspace, p.workspace_bytes,
                      p.stream));
}

enum Addend { NULL_C, UNREAD_C, RESIDUAL, IN_PLACE };

static void check_product(cudaDataType in, cudaDataType out, bool flip_a, bool flip_b, int addend) {
    int n = flip_b ? 8 : N;
    Product p = product(in, out, flip_a, flip_b, n);
    if (addend == NULL_C) p.beta = 0, p.c = NULL;
    if (addend == UNREAD_C) p.beta = 0, p.c = (char *)on_device<float>(LD * LD);
    if (addend == IN_PLACE) p.c = p.d;
    want(search(&p) == 1);
    multiply(p);
    p.alpha = p.beta = NAN; /* they were read when the product was queued */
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
            check_product(CUDA_R_16BF, CUDA_R_16BF, flips & 1, flips & 2, addend);
            check_product(CUDA_R_16BF, CUDA_R_32F, flips & 1, flips & 2, addend);
            check_product(CUDA_R_32F, CUDA_R_32F, flips & 1, flips & 2, addend);
        }
}

static void descriptors() {
    Product p = usual_product();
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
    Product p = usual_product();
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
    Product p = usual_product();
    p.b_layout = layout(CUDA_R_16BF, K, N, K + M), p.d_layout = layout(CUDA_R_16BF, M, N, K + M);
    p.d = p.b + 2 * (planted("interleaved matrices that touch") ? K + 8 : K);
    set(p.preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 16);
    want(search(&p) == 1);
    multiply(p);
}

static void scratch() {
    Product p = usual_product();
    char *kept = p.workspace + WORKSPACE - planted("data kept in the workspace");
    ok(cudaMemsetAsync(kept, 1, 1, p.stream));
    want(search(&p) == 1);
    multiply(p);
    want(*downloaded(p.stream, kept, 1) == 1);
}

static void no_algorithm() {
    Product p = usual_product();
    want(search(&p) == 0);
}

extern "C" void *__real_dlopen(const char *path, int flags);
#define FROM(library, function) ((decltype(&(function)))dlsym(library, #function))

/* The double demands exactly these sizes. The real library must take them, and not half of them. */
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
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE, 8);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 16, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 16, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 16, 4);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 16, 4);
}

static void sizes_of_the_double() {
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
    {no_algorithm, "the heuristic finds nothing", NULL, "NO_ALGORITHM=1"},
    {sizes_of_the_double, "another version's library", "not the library that the headers describe"},
    {sizes_of_the_real_library, "the real library takes the same attribute sizes"},
};
