// A stand-in for the CUDA runtime and NVML: one card whose memory is untouched host memory.
// It launches no kernel. Arguments that a function does not read are left out of its definition.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver_types.h"

#define MOST_BLOCKS (1 << 16)
#define CONTEXT_BYTES (600ul << 20)

static struct { void *address; size_t size; } blocks[MOST_BLOCKS];
static size_t used;
static __thread int last_error;

static double setting(const char *name, double otherwise) {
  const char *value = getenv(name);
  return value ? atof(value) : otherwise;
}

static size_t total(void) { return setting("CARD_GIB", 79.6) * (1ul << 30); }
static int capability(void) { return setting("CARD_SM", 90); }
static void name_card(char *name) { sprintf(name, "Stand-in sm%d", capability()); }

int cudaGetDeviceCount(int *count) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  *count = !visible || *visible;
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *card) {
  memset(card, 0, sizeof *card);
  name_card(card->name);
  card->major = capability() / 10;
  card->minor = capability() % 10;
  card->totalGlobalMem = total();
  card->multiProcessorCount = 132;
  card->memoryBusWidth = 5120;
  card->warpSize = 32;
  card->maxThreadsPerBlock = 1024;
  card->maxThreadsPerMultiProcessor = 2048;
  card->regsPerMultiprocessor = 65536;
  return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute) {
  if (attribute == cudaDevAttrMemoryClockRate) *value = 2619000;
  return 0;
}

int cudaMemGetInfo(size_t *available, size_t *whole) {
  *whole = total();
  *available = total() - used - CONTEXT_BYTES;
  return 0;
}

int cudaMalloc(void **address, size_t size) {
  // With CARD_LEFT_MIB, another program seems to take all but so much of the card after every check.
  double left = setting("CARD_LEFT_MIB", (total() - CONTEXT_BYTES) >> 20) * (1 << 20);
  if (used + size > left) return last_error = cudaErrorMemoryAllocation;
  int index = 0;
  while (blocks[index].address) index++;
  *address = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  blocks[index].address = *address;
  blocks[index].size = size;
  used += size;
  return 0;
}

int cudaFree(void *address) {
  for (int index = 0; address && index < MOST_BLOCKS; index++) {
    if (blocks[index].address != address) continue;
    munmap(address, blocks[index].size);
    used -= blocks[index].size;
    blocks[index].address = 0;
    break;
  }
  return 0;
}

int cudaHostAlloc(void **address, size_t size) { return posix_memalign(address, 512, size); }
int cudaFreeHost(void *address) { free(address); return 0; }
int cudaMemcpy(void *to, void *from, size_t size) { memmove(to, from, size); return 0; }
int cudaMemcpyAsync(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemsetAsync(void *to, int value, size_t size) { memset(to, value, size); return 0; }

int cudaPeekAtLastError(void) { return last_error; }
int cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}

// A kernel is launched only by an operator that the Python side has not caught.
int cudaLaunchKernel(void) { return last_error = cudaErrorNotSupported; }
int cudaLaunchKernelExC(void) { return last_error = cudaErrorNotSupported; }

int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cudaStreamGetCaptureInfo(void *stream, int *status) { *status = 0; return 0; }
int cudaStreamCreateWithPriority(long *stream) { static long last = 64; *stream = last += 64; return 0; }
int cudaEventCreateWithFlags(long *event) { *event = 1; return 0; }
int cudaDeviceGetStreamPriorityRange(int *least, int *most) { *least = 0; *most = -5; return 0; }
int cudaPointerGetAttributes(struct cudaPointerAttributes *found) { memset(found, 0, sizeof *found); return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { *is_active = 1; return 0; }
int cuCtxGetCurrent(long *context) { *context = 1; return 0; }

static int succeed(void) { return 0; }
int cudaGetDriverEntryPointByVersion(char *name, void **function, unsigned version, long flags, int *status) {
  *function = succeed;
  *status = 0;
  return 0;
}

int nvmlSystemGetCudaDriverVersion(int *version) { return cudaDriverGetVersion(version); }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return cudaDriverGetVersion(version); }
int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
int nvmlDeviceGetUUID(void *device, char *id) { strcpy(id, "GPU-00000000-0000-0000-0000-000000000000"); return 0; }
int nvmlDeviceGetName(void *device, char *name) { name_card(name); return 0; }
int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count) { *count = 0; return 0; }
int nvmlDeviceGetMemoryInfo(void *device, size_t *total_free_used) {
  total_free_used[0] = total();
  total_free_used[1] = total() - used;
  total_free_used[2] = used;
  return 0;
}

#define SUCCEEDS(function) int function(void) { return 0; }
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaDeviceGetPCIBusId)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlInitWithFlags)
SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlDeviceGetHandleByIndex_v2)
SUCCEEDS(nvmlDeviceGetHandleByUUID)
SUCCEEDS(nvmlDeviceGetHandleByPciBusId_v2)
SUCCEEDS(nvmlDeviceGetNvLinkRemoteDeviceType)
SUCCEEDS(nvmlDeviceGetNvLinkRemotePciInfo_v2)
SUCCEEDS(nvmlDeviceGetGpuFabricInfoV)
