// PyTorch's CPU copy kernel, on the copy engine. build.py compiles this against the user's own
// PyTorch. It never takes the GIL.
//
// It replaces the kernel behind `copy_stub`, and not the operator. So the dispatcher's tables stay
// as they are, and PyTorch has done all else by the time of the call: modes, autograd, errors and
// warnings, broadcasting, and the cloning of copy-on-write storage. Only the bytes are left.
#define TORCH_ASSERT_NO_OPERATORS  // Their headers take several times as long to compile.
// The stub's interface depends on these, as PyTorch was built. If they are wrong, loading fails.
#define HAVE_AVX2_CPU_DEFINITION
#define HAVE_AVX512_CPU_DEFINITION
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Copy.h>
#include <mxstore.h>

#include <algorithm>
#include <atomic>
#include <type_traits>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using Stub = decltype(at::native::copy_stub);

constexpr int DST = 0, SRC = 1;
constexpr int MAX_RANK = 64;
constexpr int MAX_THREADS = 256;
// It is above PyTorch's grain size, so no thread is used where PyTorch would use none. That matters
// in a forked child, where OpenMP hangs.
constexpr int64_t MIN_ELEMENTS = 1 << 16;
static_assert(MIN_ELEMENTS > at::internal::GRAIN_SIZE);
constexpr size_t LARGE_RESULT = 16 << 20;  // The engine streams from this size, if not sooner.
constexpr int64_t SHORT_RUN = 8, LONG_RUN = 256;  // In elements.

struct Type {
    c10::ScalarType theirs;
    int ours;
    enum { UNSIGNED, SIGNED, FLOAT, OPAQUE } kind;
    int digits;  // It holds every whole number of this many bits.
};

// There is no bool, because PyTorch turns its other bytes into 1 in some layouts only. With
// complex128 there is nothing to gain.
constexpr Type TYPES[] = {
    {c10::kFloat, MX_TYPE_FLOAT32, Type::FLOAT, 24},
    {c10::kByte, MX_TYPE_UINT8, Type::UNSIGNED, 8},
    {c10::kBFloat16, MX_TYPE_BFLOAT16, Type::FLOAT, 8},
    {c10::kHalf, MX_TYPE_FLOAT16, Type::FLOAT, 11},
    {c10::kDouble, MX_TYPE_FLOAT64, Type::FLOAT, 53},
    {c10::kChar, MX_TYPE_INT8, Type::SIGNED, 7},
    {c10::kShort, MX_TYPE_INT16, Type::SIGNED, 15},
    {c10::kInt, MX_TYPE_INT32, Type::SIGNED, 31},
    {c10::kLong, MX_TYPE_INT64, Type::SIGNED, 63},
    {c10::kUInt16, MX_TYPE_UINT16, Type::UNSIGNED, 16},
    {c10::kUInt32, MX_TYPE_UINT32, Type::UNSIGNED, 32},
    {c10::kUInt64, MX_TYPE_UINT64, Type::UNSIGNED, 64},
    {c10::kComplexFloat, MX_TYPE_COMPLEX64, Type::OPAQUE, 0},
    {c10::kFloat8_e4m3fn, MX_TYPE_FLOAT8_E4M3FN, Type::OPAQUE, 0},
    {c10::kFloat8_e5m2, MX_TYPE_FLOAT8_E5M2, Type::OPAQUE, 0},
};

const mx_api *mx;
Stub::FnPtr original;
std::atomic<size_t> taken{0};
char shares[MAX_THREADS];  // Only their addresses are used.
const at::TensorIterator *all_shares;

const Type *find_type(c10::ScalarType theirs) {
    for (const Type &type : TYPES) {
        if (type.theirs == theirs) return &type;
    }
    return nullptr;
}

// Casts from floats are left out. What PyTorch makes of a NaN depends on the layout, and what it
// makes of a subnormal depends on the mode of whichever thread gets the element.
bool is_exact(const Type &dst, const Type &src) {
    if (&dst == &src) return true;
    bool keeps_sign = src.kind == Type::UNSIGNED ||
                      (src.kind == Type::SIGNED && dst.kind != Type::UNSIGNED);
    return keeps_sign && dst.digits >= src.digits;
}

// After its first part, `cat` moves one iterator along the result, away from the tensor's address.
// Its storage then tells how much is being written, or more if it is a view. Else this is 0.
size_t joined_nbytes(const at::TensorIterator &iter) {
    const at::TensorBase &dst = iter.tensor_base(DST);
    return iter.data_ptr(DST) == dst.const_data_ptr() ? 0 : dst.storage().nbytes();
}

// PyTorch runs along the iterator's first axis, which is the destination's fastest. That is slow
// only if the runs are short, or if the source does not lie that way. It also writes through the
// cache, which has to read each line first, however large a result it is putting together.
bool is_worth_taking(const at::TensorIterator &iter) {
    if (iter.numel() < MIN_ELEMENTS) return false;
    c10::IntArrayRef to = iter.strides(DST), from = iter.strides(SRC);
    int64_t length = iter.shape()[0], width = iter.element_size(DST), step = from[0];
    if (to[0] != width) return false;
    if (iter.ndim() == 1 && step == width && joined_nbytes(iter) >= LARGE_RESULT) return true;
    // The engine pays for each run that it converts, and a gap in the destination ends a run.
    bool has_gaps = iter.ndim() > 1 && to[1] != length * width;
    if (iter.dtype(DST) != iter.dtype(SRC) && has_gaps && length < LONG_RUN) return false;
    if (step == 0) return length <= SHORT_RUN / 2;
    if (step == iter.element_size(SRC)) return length <= SHORT_RUN;
    if (step == 2 * iter.element_size(SRC)) return true;
    return std::any_of(from.begin(), from.end(),
                       [&](int64_t other) { return 0 < other && other < step; });
}

bool only_moves_values(const at::TensorIterator &iter) {
    if (iter.ntensors() != 2 || iter.ndim() > MAX_RANK) return false;
    const at::TensorBase &dst = iter.tensor_base(DST), &src = iter.tensor_base(SRC);
    bool is_temporary = iter.operand(DST).original_tensor_base().defined();
    return dst.is_conj() == src.is_conj() && dst.is_neg() == src.is_neg() && !is_temporary;
}

// `for_each` is `at::parallel_for` as PyTorch compiled it. The header's own would need OpenMP from
// the user's compiler, and might start a second set of threads.
void run_on_pytorchs_threads(mx_range_function function, void *context, size_t count,
                             size_t threads) {
    threads = std::min(threads, count);
    at::TensorIterator some_shares(*all_shares);
    some_shares.narrow(0, 0, threads);
    auto run = [&](char **first, const int64_t *, int64_t length, int64_t) {
        size_t share = *first - shares;
        function(context, share, count * share / threads, count * (share + length) / threads);
    };
    some_shares.for_each(run, /*grain_size=*/1);
}

// False means that nothing was written. The engine itself refuses operands that may overlap.
bool copy_on_engine(const at::TensorIterator &iter, size_t threads) {
    const Type *to = find_type(iter.dtype(DST)), *from = find_type(iter.dtype(SRC));
    if (to == nullptr || from == nullptr || !is_exact(*to, *from)) return false;
    // The addresses are the iterator's, since `cat` and others move them away from the tensors'.
    auto describe = [&](int operand, const Type *type) {
        return mx_array{mx->host,    iter.data_ptr(operand), type->ours,
                        iter.ndim(), iter.shape().data(),    iter.strides(operand).data()};
    };
    mx_array dst = describe(DST, to), src = describe(SRC, from);
    return mx->copy_on(run_on_pytorchs_threads, &dst, &src, joined_nbytes(iter), threads,
                       nullptr) == MX_OK;
}

size_t usable_threads() {
    return at::in_parallel_region() ? 1 : std::clamp(at::get_num_threads(), 1, MAX_THREADS);
}

void copy_kernel(at::TensorIterator &iter, bool non_blocking) {
    bool suits = is_worth_taking(iter) && only_moves_values(iter);
    if (suits && copy_on_engine(iter, usable_threads())) {
        taken.fetch_add(1, std::memory_order_relaxed);
    } else {
        original(iter, non_blocking);
    }
}

// The stub has a setter for every device but the CPU, and its one member is private.
at::native::DispatchStubImpl &stub_kernels() {
    using Member = at::native::DispatchStubImpl;
    static_assert(std::is_standard_layout_v<Stub> && sizeof(Stub) == sizeof(Member));
    return reinterpret_cast<Member &>(at::native::copy_stub);
}

// It passes neither the dispatcher nor the allocator, so no mode, profiler or limit sees it.
at::TensorBase borrow(char *data, c10::ScalarType type, c10::IntArrayRef shape,
                      c10::IntArrayRef strides) {
    size_t nbytes = c10::multiply_integers(shape) * c10::elementSize(type);
    c10::Storage storage(c10::Storage::use_byte_size_t(), nbytes, c10::DataPtr(data, c10::kCPU));
    auto tensor = at::detail::make_tensor_base<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
        c10::scalarTypeToTypeMeta(type));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides);
    return tensor;
}

at::TensorIterator iterate(const at::TensorBase &dst, const at::TensorBase &src) {
    at::TensorIteratorConfig config;
    config.add_owned_output(dst).add_owned_input(src);
    return config.resize_outputs(false).check_all_same_dtype(false).build();
}

// Both transpose arbitrary bits, for each pair of types. The matrix is too small for PyTorch to
// start its threads, after which the program could no longer use them in a forked child.
bool agrees_with_pytorch() {
    constexpr int64_t ROWS = 19, COLUMNS = 35, NBYTES = ROWS * COLUMNS * 8;
    std::vector<char> given(NBYTES);
    uint32_t state = 1;
    for (char &byte : given) byte = (state = state * 1664525 + 1013904223) >> 24;
    for (const Type &from : TYPES) {
        for (const Type &to : TYPES) {
            if (!is_exact(to, from)) continue;
            auto transpose_into = [&](std::vector<char> &result) {
                return iterate(borrow(result.data(), to.theirs, {ROWS, COLUMNS}, {COLUMNS, 1}),
                               borrow(given.data(), from.theirs, {ROWS, COLUMNS}, {1, ROWS}));
            };
            std::vector<char> expected(NBYTES), found(NBYTES);
            at::TensorIterator theirs = transpose_into(expected);
            original(theirs, false);
            if (!copy_on_engine(transpose_into(found), 1) || found != expected) return false;
        }
    }
    return true;
}

}  // namespace

// Returns 0 if the self-check fails. It changes nothing in PyTorch. Calls must not overlap.
EXPORT int mxstore_attach(const mx_api *api) try {
    if (all_shares != nullptr) return agrees_with_pytorch();
    mx = api;
    original = reinterpret_cast<Stub::FnPtr>(stub_kernels().get_call_ptr(
        c10::kCPU, reinterpret_cast<void *>(Stub::DEFAULT), reinterpret_cast<void *>(Stub::AVX512),
        reinterpret_cast<void *>(Stub::AVX2)));
    at::TensorBase tensor = borrow(shares, c10::kByte, {MAX_THREADS}, {1});
    all_shares = new at::TensorIterator(iterate(tensor, tensor));  // Copies outlive static objects.
    return agrees_with_pytorch();
} catch (const std::exception &) {
    return 0;
}

// Other threads may be copying meanwhile.
EXPORT void mxstore_serve(int on) {
    stub_kernels().cpu_dispatch_ptr.store(reinterpret_cast<void *>(on ? copy_kernel : original));
}

EXPORT size_t mxstore_taken() { return taken.load(); }
