// Times a model of one operator beside the same operator in cuBLAS or cuDNN, in strict fp32.
//
//     gpu_peers FOLDER ROUNDS product BATCH M N K
//     gpu_peers FOLDER ROUNDS convolution BATCH SIZE CHANNELS FILTERS TAPS STRIDE
//
// FOLDER has the model in out/, and the operands as raw floats: a.0 and b.0 in the model's layout,
// and a.1 and b.1 in the other one that the peer may prefer. It receives the outputs `ours` and
// `theirs`. The times, in seconds, are printed as JSON.
//
// A sample is one call, between two events. Before it a large fill empties L2 and keeps the GPU
// busy until the whole call is queued, so neither side pays for its time on the host. The model
// copies its inputs before its first event, so the peer's are copied too.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

using std::string;
using std::vector;

constexpr size_t FILL_BYTES = size_t(256) << 20;
constexpr int FILLS = 4, SAMPLES = 9;

[[noreturn]] static void stop(const string &message) {
    fprintf(stderr, "%s\n", message.c_str());
    exit(EXIT_FAILURE);
}

static string words(cudaError_t status) {
    return cudaGetErrorString(status);
}
static string words(cublasStatus_t status) {
    return cublasGetStatusString(status);
}
static string words(cudnnStatus_t status) {
    return cudnnGetErrorString(status);
}

// Success is 0 in all three libraries.
#define CHECK(call)                                                                                \
    if (auto status = (call))                                                                      \
    stop(#call ": " + words(status))

struct Array {
    float *at = nullptr;
    size_t bytes;

    explicit Array(size_t size) : bytes(size) {
        CHECK(cudaMalloc((void **)&at, size ? size : 1));
    }

    static Array read(const string &path) {
        FILE *file = fopen(path.c_str(), "rb");
        if (!file || fseek(file, 0, SEEK_END) != 0)
            stop("cannot read " + path);
        vector<char> host(ftell(file));
        rewind(file);
        if (fread(host.data(), 1, host.size(), file) != host.size())
            stop("cannot read " + path);
        fclose(file);
        Array array(host.size());
        CHECK(cudaMemcpy(array.at, host.data(), array.bytes, cudaMemcpyHostToDevice));
        return array;
    }

    void write(const string &path) const {
        vector<char> host(bytes);
        CHECK(cudaMemcpy(host.data(), at, bytes, cudaMemcpyDeviceToHost));
        FILE *file = fopen(path.c_str(), "wb");
        if (!file || fwrite(host.data(), 1, bytes, file) != bytes || fclose(file) != 0)
            stop("cannot write " + path);
    }
};

// One way for the peer to compute the operator. It returns false if it turns out not to apply.
struct Variant {
    string name;
    int layout;
    std::function<bool(const float *a, const float *b, float *output)> call;
};

struct Problem {
    size_t output_bytes;
    bool has_weights; // the second operand is a constant of the model
    vector<Variant> variants;
};

static const float ONE = 1, ZERO = 0;

// cuBLAS is column-major, so it computes the transposed product of the transposed operands.
static Problem product(int batch, int m, int n, int k) {
    cublasHandle_t handle;
    CHECK(cublasCreate(&handle));
    CHECK(cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH)); // which has no TF32
    Problem problem = {sizeof(float) * batch * m * n, batch == 1, {}};
    for (int layout = 0; layout < (problem.has_weights ? 2 : 1); layout++) {
        cublasOperation_t turn = layout ? CUBLAS_OP_T : CUBLAS_OP_N;
        int pitch = layout ? k : n;
        auto call = [=](const float *a, const float *b, float *output) {
            CHECK(batch == 1 ? cublasSgemm(handle, turn, CUBLAS_OP_N, n, m, k, &ONE, b, pitch, a, k,
                                           &ZERO, output, n)
                             : cublasSgemmStridedBatched(handle, turn, CUBLAS_OP_N, n, m, k, &ONE,
                                                         b, pitch, 1LL * k * n, a, k, 1LL * m * k,
                                                         &ZERO, output, n, 1LL * m * n, batch));
            return true;
        };
        problem.variants.push_back({layout ? "cuBLAS NT" : "cuBLAS NN", layout, call});
    }
    return problem;
}

// Every algorithm in both layouts, with as much workspace as it likes.
static Problem convolution(int batch, int size, int channels, int filters, int taps, int stride) {
    int padding = taps / 2, reduced = (size + 2 * padding - taps) / stride + 1;
    cudnnHandle_t handle;
    cudnnConvolutionDescriptor_t window;
    CHECK(cudnnCreate(&handle));
    CHECK(cudnnCreateConvolutionDescriptor(&window));
    CHECK(cudnnSetConvolution2dDescriptor(window, padding, padding, stride, stride, 1, 1,
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    CHECK(cudnnSetConvolutionMathType(window, CUDNN_FMA_MATH)); // the default allows TF32
    Problem problem = {sizeof(float) * batch * reduced * reduced * filters, true, {}};
    for (int layout = 0; layout < 2; layout++) {
        cudnnTensorFormat_t format = layout ? CUDNN_TENSOR_NCHW : CUDNN_TENSOR_NHWC;
        cudnnTensorDescriptor_t x, y;
        cudnnFilterDescriptor_t w;
        CHECK(cudnnCreateTensorDescriptor(&x));
        CHECK(cudnnCreateTensorDescriptor(&y));
        CHECK(cudnnCreateFilterDescriptor(&w));
        CHECK(cudnnSetTensor4dDescriptor(x, format, CUDNN_DATA_FLOAT, batch, channels, size, size));
        CHECK(cudnnSetTensor4dDescriptor(y, format, CUDNN_DATA_FLOAT, batch, filters, reduced,
                                         reduced));
        CHECK(
            cudnnSetFilter4dDescriptor(w, CUDNN_DATA_FLOAT, format, filters, channels, taps, taps));
        for (int number = 0; number < CUDNN_CONVOLUTION_FWD_ALGO_COUNT; number++) {
            auto algorithm = cudnnConvolutionFwdAlgo_t(number);
            size_t bytes = 0;
            void *workspace = nullptr;
            if (cudnnGetConvolutionForwardWorkspaceSize(handle, x, w, window, y, algorithm,
                                                        &bytes) ||
                (bytes && cudaMalloc(&workspace, bytes))) {
                cudaGetLastError(); // forgets it
                continue;
            }
            auto call = [=](const float *a, const float *b, float *output) {
                return cudnnConvolutionForward(handle, &ONE, x, a, w, b, window, algorithm,
                                               workspace, bytes, &ZERO, y,
                                               output) == CUDNN_STATUS_SUCCESS;
            };
            string name = (layout ? "cuDNN NCHW " : "cuDNN NHWC ") + std::to_string(number);
            problem.variants.push_back({name, layout, call});
        }
    }
    return problem;
}

// The generated library, through the functions of its header.
class Model {
    void *library, *context;
    vector<double> steps;

    template <typename Function> Function *find(const char *name) const {
        void *address = dlsym(library, name);
        if (!address)
            stop(dlerror());
        return (Function *)address;
    }

  public:
    explicit Model(const string &folder) {
        char error[1024];
        if (!(library = dlopen((folder + "/libmodel.so").c_str(), RTLD_NOW)))
            stop(dlerror());
        auto open = find<void *(const char *, int, char *, size_t)>("model_open");
        if (!(context = open(nullptr, 0, error, sizeof error)))
            stop(error);
        while (find<const char *(int)>("model_step_node")(int(steps.size())))
            steps.push_back(0);
    }

    double run(const float *a, const float *b, float *output) {
        const void *inputs[] = {a, b};
        void *outputs[] = {output};
        auto profile =
            find<int(void *, const void *const *, void *const *, double *)>("model_profile");
        if (profile(context, inputs, outputs, steps.data()) != 0)
            stop(find<const char *(void *)>("model_error")(context));
        double seconds = 0;
        for (double step : steps)
            seconds += step;
        return seconds;
    }
};

class Contest {
    const Problem &problem;
    Model model;
    vector<Array> a, b;
    Array a_copy, b_copy, filler;
    cudaEvent_t start, end;

    void keep_busy() {
        for (int i = 0; i < FILLS; i++)
            CHECK(cudaMemsetAsync(filler.at, i, filler.bytes));
    }

  public:
    Array ours, theirs;

    Contest(const Problem &posed, const string &folder)
        : problem(posed),
          model(folder + "/out"), a{Array::read(folder + "/a.0"), Array::read(folder + "/a.1")},
          b{Array::read(folder + "/b.0"), Array::read(folder + "/b.1")}, a_copy(a[0].bytes),
          b_copy(b[0].bytes), filler(FILL_BYTES), ours(posed.output_bytes),
          theirs(posed.output_bytes) {
        CHECK(cudaEventCreate(&start));
        CHECK(cudaEventCreate(&end));
    }

    double time_ours() {
        keep_busy();
        return model.run(a[0].at, b[0].at, ours.at);
    }

    // Negative if the variant does not apply.
    double time_theirs(const Variant &variant) {
        const Array &first = a[variant.layout], &second = b[variant.layout];
        keep_busy();
        CHECK(cudaMemcpyAsync(a_copy.at, first.at, first.bytes, cudaMemcpyDeviceToDevice));
        if (!problem.has_weights)
            CHECK(cudaMemcpyAsync(b_copy.at, second.at, second.bytes, cudaMemcpyDeviceToDevice));
        CHECK(cudaEventRecord(start));
        bool applies =
            variant.call(a_copy.at, problem.has_weights ? second.at : b_copy.at, theirs.at);
        CHECK(cudaEventRecord(end));
        CHECK(cudaEventSynchronize(end));
        float milliseconds;
        CHECK(cudaEventElapsedTime(&milliseconds, start, end));
        return applies ? 1e-3 * milliseconds : -1;
    }
};

static double median_of(const std::function<double()> &sample) {
    vector<double> samples(SAMPLES);
    std::generate(samples.begin(), samples.end(), sample);
    std::sort(samples.begin(), samples.end());
    return samples[SAMPLES / 2];
}

static const Variant &fastest(Contest &contest, const Problem &problem) {
    const Variant *best = nullptr;
    double least = 0;
    for (const Variant &variant : problem.variants) {
        if (contest.time_theirs(variant) < 0) // which also loads its code
            continue;
        double seconds = median_of([&] { return contest.time_theirs(variant); });
        if (!best || seconds < least)
            best = &variant, least = seconds;
    }
    if (!best)
        stop("the peer has no algorithm for this shape");
    return *best;
}

int main(int argc, char **argv) {
    vector<int> n;
    for (int i = 4; i < argc; i++)
        n.push_back(atoi(argv[i]));
    bool is_product = argc == 8 && string(argv[3]) == "product";
    if (!is_product && (argc != 10 || string(argv[3]) != "convolution"))
        stop("usage: see the top of gpu_peers.cu");
    setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
    const char *chosen = getenv("KINTUNE_DEVICE");
    int device = chosen ? atoi(chosen) : 0;
    cudaDeviceProp properties;
    CHECK(cudaSetDevice(device));
    CHECK(cudaGetDeviceProperties(&properties, device));

    string folder = argv[1];
    Problem problem = is_product ? product(n[0], n[1], n[2], n[3])
                                 : convolution(n[0], n[1], n[2], n[3], n[4], n[5]);
    Contest contest(problem, folder);
    const Variant &peer = fastest(contest, problem);
    contest.time_ours();
    printf("{\"device\": \"%s\", \"peer\": \"%s\", \"layout\": %d, \"rounds\": [", properties.name,
           peer.name.c_str(), peer.layout);
    for (int round = 0; round < atoi(argv[2]); round++) {
        double ours = median_of([&] { return contest.time_ours(); });
        double theirs = median_of([&] { return contest.time_theirs(peer); });
        printf("%s[%.9g, %.9g]", round ? ", " : "", ours, theirs);
    }
    printf("]}\n");
    contest.ours.write(folder + "/ours");
    contest.theirs.write(folder + "/theirs");
}
