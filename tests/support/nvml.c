/* A stand-in for NVIDIA's management library, with the signatures, layouts and codes of nvml.h.
 *
 * Every answer is read when asked from the file STATE/<gpu>/<field>, so a test can change it during a run.
 * No file means NVML_ERROR_NOT_SUPPORTED; "!N" in it, or in the GPU's `error` file, means error N.
 * With OLD_DRIVER, the functions that driver 470 lacks are left out.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE, TIMEOUT = 10,
       VERSION_MISMATCH = 25 };
enum { DRIVER = -1, LINE = 1024 };
typedef unsigned int u32;
typedef unsigned long long u64;
typedef void *Device;
typedef struct { u64 total, free, used; } Memory;
typedef struct { u32 version; u64 total, reserved, free, used; } Memory2;
typedef struct { u32 gpu, memory; } Utilization;
typedef struct { u32 pid; u64 used; u32 gpu_instance, compute_instance; } Process;
typedef struct { Device device; u64 type, data; u32 gpu_instance, compute_instance; } Event;
typedef struct { Device device; size_t delivered; } EventSet;

static int started;
static Device handle_of(long gpu) { return (Device)(intptr_t)(gpu + 1); }
static long gpu_of(Device device) { return (intptr_t)device - 1; }

static int raw(long gpu, const char *field, char *text) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld/%s", STATE, gpu, field);
    FILE *file = fopen(path, "r");
    text[0] = 0;
    if (!file) return NOT_SUPPORTED;
    text[fread(text, 1, LINE - 1, file)] = 0;
    fclose(file);
    return text[0] == '!' ? atoi(text + 1) : SUCCESS;
}

static int health(long gpu) {
    char text[LINE];
    int status = raw(gpu, "error", text);
    return !started ? UNINITIALIZED : status == NOT_SUPPORTED ? SUCCESS : status;
}

static int text_of(Device device, const char *field, char *out, u32 size) {
    char text[LINE];
    int status = health(gpu_of(device));
    if (status || (status = raw(gpu_of(device), field, text))) return status;
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(out, text);
    return SUCCESS;
}

static int wide(Device device, const char *field, u64 *out) {
    char text[LINE];
    int status = text_of(device, field, text, LINE);
    if (!status) *out = strtoull(text, NULL, 10);
    return status;
}

static int narrow(Device device, const char *field, u32 *out) {
    u64 value;
    int status = wide(device, field, &value);
    if (!status) *out = value;
    return status;
}

int nvmlInitWithFlags(u32 flags) {
    started = 1;
    int status = health(DRIVER);
    started = !status;
    return status;
}
const char *nvmlErrorString(int status) { return "Unknown Error"; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { return text_of(handle_of(DRIVER), "version", out, size); }
int nvmlDeviceGetCount_v2(u32 *count) { return narrow(handle_of(DRIVER), "count", count); }
int nvmlDeviceGetHandleByIndex_v2(u32 index, Device *device) {
    *device = handle_of(index);
    return health(index);
}
int nvmlDeviceGetName(Device device, char *out, u32 size) { return text_of(device, "name", out, size); }
int nvmlDeviceGetUUID(Device device, char *out, u32 size) { return text_of(device, "uuid", out, size); }

int nvmlDeviceGetMemoryInfo(Device device, Memory *memory) {
    u64 reserved = 0;
    wide(device, "reserved_bytes", &reserved);
    wide(device, "used_bytes", &memory->used);
    memory->used += reserved;
    int status = wide(device, "total_bytes", &memory->total);
    memory->free = memory->total - memory->used;
    return status;
}
int nvmlDeviceGetUtilizationRates(Device device, Utilization *rates) {
    return narrow(device, "utilization", &rates->gpu);
}
int nvmlDeviceGetPowerUsage(Device device, u32 *milliwatts) { return narrow(device, "milliwatts", milliwatts); }
int nvmlDeviceGetTotalEnergyConsumption(Device device, u64 *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int status = wide(device, "milliwatts", millijoules);
    *millijoules *= now.tv_sec + now.tv_nsec / 1e9;
    return status;
}
int nvmlDeviceGetClockInfo(Device device, u32 type, u32 *mhz) {
    return type == 1 ? narrow(device, "sm_mhz", mhz) : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxClockInfo(Device device, u32 type, u32 *mhz) {
    return type == 1 ? narrow(device, "max_sm_mhz", mhz) : NOT_SUPPORTED;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(Device device, u64 *bits) { return wide(device, "reasons", bits); }
int nvmlDeviceGetTotalEccErrors(Device device, u32 type, u32 counter, u64 *count) {
    return type == 1 && counter == 0 ? wide(device, "uncorrected", count) : NOT_SUPPORTED;
}

int nvmlEventSetCreate(EventSet **set) {
    *set = calloc(1, sizeof **set);
    return SUCCESS;
}
int nvmlDeviceRegisterEvents(Device device, u64 types, EventSet *set) {
    char text[LINE];
    if (types != 8) return NOT_SUPPORTED;
    int status = text_of(device, "xids", text, LINE);
    if (!status) *set = (EventSet){device, strlen(text)};
    return status;
}
int nvmlEventSetWait_v2(EventSet *set, Event *event, u32 timeout_ms) {
    char text[LINE], *end;
    if (!set->device || raw(gpu_of(set->device), "xids", text) || strlen(text) <= set->delivered) return TIMEOUT;
    *event = (Event){set->device, 8, strtoull(text + set->delivered, &end, 10), -1, -1};
    set->delivered = end - text;
    return SUCCESS;
}

int nvmlDeviceGetP2PStatus(Device one, Device other, u32 capability, u32 *status) {
    u32 mine, theirs;
    if (capability != 2) return NOT_SUPPORTED;
    int linked = !narrow(one, "nvlink_group", &mine) && !narrow(other, "nvlink_group", &theirs) && mine == theirs;
    *status = linked ? 0 : 5;
    return SUCCESS;
}
int nvmlDeviceGetTopologyCommonAncestor(Device one, Device other, u32 *level) {
    u32 mine = 0, theirs = 0;
    int status = narrow(one, "numa_node", &mine) | narrow(other, "numa_node", &theirs);
    *level = mine == theirs ? 40 : 50;
    return status;
}

/* The MIG instances of GPU g are the GPUs 100 (g + 1) + place. */
int nvmlDeviceGetMigMode(Device device, u32 *current, u32 *pending) { return narrow(device, "mig", current); }
int nvmlDeviceGetMaxMigDeviceCount(Device device, u32 *count) {
    *count = 7;
    return SUCCESS;
}
int nvmlDeviceGetMigDeviceHandleByIndex(Device device, u32 place, Device *instance) {
    char text[LINE];
    *instance = handle_of(100 * (gpu_of(device) + 1) + place);
    return text_of(*instance, "uuid", text, LINE) ? NOT_FOUND : SUCCESS;
}

#ifndef OLD_DRIVER
int nvmlDeviceGetCurrentClocksEventReasons(Device device, u64 *bits) { return wide(device, "reasons", bits); }
int nvmlDeviceGetMemoryInfo_v2(Device device, Memory2 *memory) {
    if (memory->version != (sizeof *memory | 2 << 24)) return VERSION_MISMATCH;
    wide(device, "reserved_bytes", &memory->reserved);
    wide(device, "used_bytes", &memory->used);
    int status = wide(device, "total_bytes", &memory->total);
    memory->free = memory->total - memory->reserved - memory->used;
    return status;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device device, u32 *count, Process *processes) {
    Process job = {0};
    u32 room = *count;
    *count = !narrow(device, "job_pid", &job.pid) && !wide(device, "job_bytes", &job.used);
    if (room < *count) return INSUFFICIENT_SIZE;
    if (*count) processes[0] = job;
    return SUCCESS;
}
#endif
