// Compiled against one release's own headers, this reads everything that the stand-in hands to a client through
// NVIDIA's structs. Exits with 1 if any value is not what the program asked for. The test names the record versions.
#include <cupti.h>
#include <cupti_pcsampling.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == 0)

static CUcontext context, peer;
static CUfunction function;
static CUstream stream;
static CUdeviceptr memory;
static uint32_t context_id, stream_id, graph_id, correlation, module_size, counts[64], callbacks;
static uint64_t node_id;

static void on_callback(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    const CUpti_CallbackData *call = data;
    const CUpti_ResourceData *resource = data;
    CHECK(user == &callbacks);
    callbacks++;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
        const cuLaunchKernel_params *launch = call->functionParams;
        CHECK(launch->f == function && launch->gridDimZ == 4 && launch->sharedMemBytes == 128 && launch->hStream == stream);
        CHECK(!strcmp(call->functionName, "cuLaunchKernel") && !strcmp(call->symbolName, "alpha"));
        CHECK(call->context == context && call->contextUid == context_id);
        if (call->callbackSite == CUPTI_API_ENTER) *call->correlationData = correlation = call->correlationId;
        else CHECK(*call->correlationData == correlation && *(CUresult *)call->functionReturnValue == 0);
    } else if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
        const CUpti_ModuleResourceData *module = resource->resourceDescriptor;
        CHECK(resource->context == context && module->moduleId == 1 && !memcmp(module->pCubin, "\177ELF", 4));
        module_size = module->cubinSize;
    } else {
        const CUpti_GraphData *graph = resource->resourceDescriptor;
        CHECK(graph->originalGraph && graph->originalNode && graph->nodeType == CU_GRAPH_NODE_TYPE_KERNEL);
        OK(cuptiGetGraphId(graph->graph, &graph_id));
        OK(cuptiGetGraphNodeId(graph->node, &node_id));
    }
}

static void on_request(uint8_t **buffer, size_t *size, size_t *most) {
    *buffer = malloc(*size = 4096);
    *most = 1;
}

#define CHECK_PLACE(record) \
    CHECK(record->deviceId == 0 && record->contextId == context_id && record->streamId == stream_id); \
    CHECK(record->start > 1e18 && record->end > record->start && record->correlationId >= correlation)

static void on_complete(CUcontext unused, uint32_t zero, uint8_t *buffer, size_t size, size_t valid) {
    CUpti_Activity *record = NULL;
    OK(cuptiActivityGetNextRecord(buffer, valid, &record));
    counts[record->kind]++;
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        KERNEL *kernel = (void *)record;
        CHECK_PLACE(kernel);
        CHECK(valid == sizeof *kernel && !strcmp(kernel->name, "alpha") && kernel->end - kernel->start == 12000);
        CHECK(kernel->gridX == 2 && kernel->gridY == 3 && kernel->gridZ == 4 && kernel->gridId > 0);
        CHECK(kernel->blockX == 5 && kernel->blockY == 6 && kernel->blockZ == 7 && kernel->registersPerThread == 40);
        CHECK(kernel->staticSharedMemory == 256 && kernel->dynamicSharedMemory == 128);
        CHECK(kernel->graphId ? kernel->graphId == graph_id && kernel->graphNodeId == node_id : !kernel->graphNodeId);
        CHECK(kernel->clusterX == (kernel->graphId ? 0 : 2) && kernel->clusterZ == (kernel->graphId ? 0 : 4));
#if CUPTI_API_VERSION >= 130400
        CHECK(!kernel->graphId || (kernel->sourceGraphId == 1 && kernel->sourceGraphNodeId == 1ull << 32));
#endif
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        MEMCPY *copy = (void *)record;
        CHECK_PLACE(copy);
        CHECK(valid == sizeof *copy && copy->bytes == 16 && copy->copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD);
        CHECK(copy->srcKind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE && copy->dstKind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
        PEER_COPY *copy = (void *)record;
        CHECK_PLACE(copy);
        CHECK(valid == sizeof *copy && copy->bytes == 24 && copy->copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP);
        CHECK(copy->srcDeviceId == 0 && copy->dstDeviceId == 1);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
        MEMSET *set = (void *)record;
        CHECK_PLACE(set);
        CHECK(valid == sizeof *set && set->bytes == 32 && set->value == 9);
        CHECK(set->memoryKind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
        GRAPH *graph = (void *)record;
        CHECK_PLACE(graph);
        CHECK(valid == sizeof *graph && graph->graphId == graph_id);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMORY2) {
        MEMORY *use = (void *)record;
        CHECK(valid == sizeof *use && use->address == memory && use->bytes == 64 && use->contextId == context_id);
        CHECK(use->memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION && use->timestamp > 1e18);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) {
        SYNCHRONIZATION *wait = (void *)record;
        CHECK(valid == sizeof *wait && wait->type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE);
        CHECK(wait->streamId == stream_id && wait->contextId == context_id && wait->end >= wait->start);
    } else {
        CUpti_ActivityAPI *call = (void *)record;
        CHECK(valid == sizeof *call && call->cbid == CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize && call->start > 1e18);
    }
}

static CUpti_PCSamplingData *sample_buffer(size_t reasons) {
    CUpti_PCSamplingData *data = calloc(1, sizeof *data);
    *data = (CUpti_PCSamplingData){.size = sizeof *data, .collectNumPcs = 4, .pPcData = calloc(4, sizeof *data->pPcData)};
    for (int i = 0; i < 4; i++) data->pPcData[i].stallReason = calloc(reasons, sizeof(CUpti_PCSamplingStallReason));
    return data;
}

#define SAMPLING(call, type, ...) \
    OK(cuptiPCSampling##call(&(CUpti_PCSampling##type##Params){CUpti_PCSampling##type##ParamsSize, NULL, context, __VA_ARGS__}))

static void check_sampling(void) {
    size_t reasons;
    uint32_t indices[64];
    char *names[64];
    for (int i = 0; i < 64; i++) names[i] = malloc(CUPTI_STALL_REASON_STRING_SIZE);
    SAMPLING(Enable, Enable);
    SAMPLING(GetNumStallReasons, GetNumStallReasons, &reasons);
    SAMPLING(GetStallReasons, GetStallReasons, reasons, indices, names);
    CUpti_PCSamplingConfigurationInfo info[3] = {
        {CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD, .attributeData.samplingPeriodData = {16}},
        {CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON, .attributeData.stallReasonData = {reasons, indices}},
        {CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER, .attributeData.samplingDataBufferData = {sample_buffer(reasons)}},
    };
    SAMPLING(SetConfigurationAttribute, ConfigurationInfo, 3, info);
    info[0].attributeData.samplingPeriodData.samplingPeriod = 0;
    SAMPLING(GetConfigurationAttribute, ConfigurationInfo, 1, info);
    CHECK(info[0].attributeData.samplingPeriodData.samplingPeriod == 16);
    OK(cuLaunchKernel(function, 2, 3, 4, 5, 6, 7, 128, stream, NULL, NULL));
    OK(cuCtxSynchronize());
    CUpti_PCSamplingData *data = sample_buffer(reasons);
    SAMPLING(GetData, GetData, data);
    CUpti_PCSamplingPCData *pc = &data->pPcData[1];
    CHECK(data->totalSamples == 45 && data->totalNumPcs == 2 && !data->remainingNumPcs && !data->hardwareBufferFull);
    CHECK(pc->size == sizeof *pc && pc->pcOffset == 48 && pc->cubinCrc && !strcmp(pc->functionName, "alpha"));
    CHECK(pc->functionIndex && pc->stallReasonCount == 2 && pc->stallReason[1].samples == 3);
    SAMPLING(Disable, Disable);
}

int main(int argc, char **argv) {
    CUpti_SubscriberHandle subscriber;
    CUmodule module;
    CUgraph graph;
    CUgraphExec exec;
    CUdeviceptr peer_memory;
    OK(cuptiSubscribe(&subscriber, on_callback, &callbacks));
    OK(cuptiEnableCallback(0, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_SIZE - 1));
    OK(cuptiEnableCallback(0, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_SIZE - 1));
    OK(cuptiEnableCallback(0, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_SIZE - 1));
    OK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
    OK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED));
    OK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED));
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&peer, 1) || cuCtxSetCurrent(peer) || cuMemAlloc(&peer_memory, 64));
    OK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuStreamCreate(&stream, 0));
    OK(cuptiGetContextId(context, &context_id) || cuptiGetStreamIdEx(context, stream, 0, &stream_id));
    OK(cuModuleLoad(&module, argv[1]) || cuModuleGetFunction(&function, module, "alpha"));
    CHECK(module_size == atoi(argv[2]));
    check_sampling();

    OK(cuptiActivityRegisterCallbacks(on_request, on_complete));
    int kinds[] = {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
        CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMORY2, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
        CUPTI_ACTIVITY_KIND_GRAPH_TRACE, CUPTI_ACTIVITY_KIND_DRIVER,
    };
    for (int i = 0; i < 6; i++) OK(cuptiActivityEnable(kinds[i]));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuLaunchKernel(function, 2, 3, 4, 5, 6, 7, 128, stream, NULL, NULL));
    OK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiateWithFlags(&exec, graph, 0) || cuGraphLaunch(exec, stream));
    CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {2, 1, 4}};
    OK(cuLaunchKernelEx(&(CUlaunchConfig){2, 3, 4, 5, 6, 7, 128, stream, &cluster, 1}, function, NULL, NULL));
    OK(cuMemAlloc(&memory, 64) || cuMemsetD32Async(memory, 9, 8, stream) || cuMemcpyHtoDAsync(memory, kinds, 16, stream));
    OK(cuMemcpyPeerAsync(peer_memory, peer, memory, context, 24, stream));
    OK(cuptiActivityEnable(kinds[6]) || cuGraphLaunch(exec, stream));
    OK(cuptiActivityEnable(kinds[7]) || cuStreamSynchronize(stream) || cuptiActivityFlushAll(0));
    for (int i = 0; i < 8; i++) CHECK(counts[kinds[i]] == (i == 0 ? 2 : 1));
    CHECK(callbacks == 6);
}
