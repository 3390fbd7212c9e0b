// PyTorch's CPU allocator, in front of the gate. torch_build.py compiles this against the user's
// own PyTorch. It must never take the GIL: PyTorch allocates while holding locks that other
// threads wait for with the GIL held.
#include <c10/core/CPUAllocator.h>

#include <atomic>
#include <cstring>
#include <string>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// On failure `allocate` writes a reason. `deallocate` returns 0 for a pointer that is not its own.
using Allocate = void *(*)(size_t nbytes, char *reason, size_t reason_size);
using Deallocate = int (*)(void *ptr);

Allocate gate_allocate;
Deallocate gate_deallocate;
c10::Allocator *previous;
std::atomic<bool> serving{false};

// Raw blocks go to whichever allocator is current when they are freed. So the shim stays current
// for good, and passes on those that its predecessor made.
void free_block(void *ptr) {
    if (ptr == nullptr) return;
    c10::profiledCPUMemoryReporter().Delete(ptr);
    if (!gate_deallocate(ptr)) previous->raw_deallocate(ptr);
}

struct GateAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t nbytes) override {
        if (nbytes == 0 || !serving.load(std::memory_order_relaxed)) {
            return previous->allocate(nbytes);
        }
        char reason[200];
        void *ptr = gate_allocate(nbytes, reason, sizeof reason);
        if (ptr == nullptr) {
            c10::profiledCPUMemoryReporter().OutOfMemory(nbytes);
            // Batch-size finders know a CPU out-of-memory error by the words in brackets.
            C10_THROW_ERROR(OutOfMemoryError,
                            std::string(reason) + " [DefaultCPUAllocator: can't allocate memory]");
        }
        c10::profiledCPUMemoryReporter().New(ptr, nbytes);
        return {ptr, ptr, &free_block, c10::Device(c10::DeviceType::CPU)};
    }

    c10::DeleterFnPtr raw_deleter() const override { return &free_block; }

    void copy_data(void *dst, const void *src, size_t nbytes) const override {
        std::memcpy(dst, src, nbytes);
    }
};

}  // namespace

// Returns 0 if another library's allocator outranks this one. The caller holds the GIL.
EXPORT int mxstore_attach(Allocate allocate, Deallocate deallocate) {
    static auto *shim = new GateAllocator;  // Never deleted: tensors outlive static objects.
    if (c10::GetCPUAllocator() == shim) return 1;
    gate_allocate = allocate;
    gate_deallocate = deallocate;
    previous = c10::GetCPUAllocator();
    c10::SetCPUAllocator(shim);
    return c10::GetCPUAllocator() == shim;
}

EXPORT void mxstore_serve(int on) { serving.store(on != 0); }
