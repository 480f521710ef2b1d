#include "server/config/rocketmq_keys.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "server/config/configuration.h"
#include "server/text/values.h"

namespace gantry::config {
namespace {

using Text = std::string_view;

/// From RocketMQ 4 and 5, with some that it has dropped and that files still carry.
constexpr const char* kIgnoredKeys =
    "abortFile accessMessageInMemoryHotRatio accessMessageInMemoryMaxRatio accountStatsEnable "
    "accountStatsPrintZeroValues ackMessageThreadPoolNums ackThreadPoolQueueCapacity "
    "aclCacheExpiredSecond aclCacheMaxNum aclCacheRefreshSecond adminBrokerThreadPoolNums "
    "adminBrokerThreadPoolQueueCapacity allAckInSyncStateSet allowRecallWhenBrokerNotWriteable "
    "appendAckAsync appendCkAsync appendTopicForTimerDeleteKey asyncLearner asyncSendEnable "
    "authConfigPath authenticationMetadataProvider authenticationProvider authenticationStrategy "
    "authenticationWhitelist authorizationMetadataProvider authorizationProvider "
    "authorizationStrategy authorizationWhitelist autoDeleteUnusedStats "
    "autoMessageVersionOnTopicLen autoTraceBrokerEnable batchDispatchRequestThreadPoolNums "
    "bitMapLengthConsumeQueueExt bottomMostCompressionTypeForConsumeQueueStore "
    "broadcastOffsetExpireMaxSecond broadcastOffsetExpireSecond brokerConfigPath "
    "brokerElectionPriority brokerFastFailureEnable brokerHeartbeatInterval brokerIP2 "
    "brokerNotActiveTimeoutMillis brokerTopicEnable cgColdReadThreshold channelExpiredTimeout "
    "channelNotActiveInterval checkCommitLogOffsetOnRecover checkCRCOnRecover "
    "checkSyncStateSetPeriod checkTransactionMessageEnable cleanFileForciblyEnable "
    "cleanOfflineBrokerInterval cleanResourceInterval cleanRocksDBDirtyCQIntervalMin "
    "cleanSwapedMapInterval clearRetryTopicWhenDeleteTopic clientAsyncSemaphoreValue "
    "clientCallbackExecutorThreads clientChannelMaxIdleTimeSeconds clientCloseSocketIfTimeout "
    "clientManagerThreadPoolQueueCapacity clientManageThreadPoolNums clientOnewaySemaphoreValue "
    "clientPooledByteBufAllocatorEnable clientRequestThreadPoolNums "
    "clientRequestThreadPoolQueueCapacity clientSocketRcvBufSize clientSocketSndBufSize "
    "clientWorkerThreads clusterTest clusterTopicEnable coldCtrStrategyEnable "
    "coldDataFlowControlEnable coldDataScanEnable combineAssignOffsetCQType "
    "combineCQEnableCheckSelf combineCQLoadingCQTypes combineCQMaxExtraSearchCommitLogFiles "
    "combineCQPreferCQType combineCQUseRocksdbForLmq commercialBaseCount commercialBigCount "
    "commercialEnable commercialSizePerMsg commercialTimerCount commercialTransCount "
    "commitCommitLogLeastPages commitCommitLogThoroughInterval commitIntervalCommitLog "
    "commitLogForceSwapMapInterval commitLogRecoverMaxNum commitLogSwapMapInterval "
    "commitLogSwapMapReserveFileNum compactionCqMappedFileSize compactionMappedFileSize "
    "compactionScheduleInternal compactionThreadNum compatibleWithOldNameSrv compressedRegister "
    "configBlackList configManagerVersion configStorePath connectTimeoutMillis "
    "consumerFallbehindThreshold consumerManagerThreadPoolQueueCapacity "
    "consumerManageThreadPoolNums consumerOffsetUpdateVersionStep controllerAddr "
    "controllerHeartBeatTimeoutMills correctLogicMinOffsetForceInterval "
    "correctLogicMinOffsetSleepInterval dataReadAheadEnable debugLockEnable "
    "defaultMessageRequestMode defaultPopShareQueueNum defaultQueryMaxNum defaultThreadPoolNums "
    "defaultThreadPoolQueueCapacity delayOffsetUpdateVersionStep deleteCommitLogFilesInterval "
    "deleteConsumeQueueFilesInterval deleteFileBatchMax deleteTopicWithBrokerRegistration "
    "deleteWhen destroyMapedFileIntervalForcibly disableCallbackExecutor "
    "disableConsumeIfConsumerReadSlowly disableNettyWorkerGroup disappearTimeAfterStart "
    "diskFallRecorded diskMaxUsedSpaceRatio diskSpaceCleanForciblyRatio dispatchCqCacheNum "
    "dispatchCqThreads dispatchFromSenderThread dLegerGroup dLegerPeers dLegerSelfId "
    "duplicationEnable enableAcceleratedRecovery enableAllTopicList enableAsyncReput "
    "enableAutoInSyncReplicas enableBatchPush enableBroadcastOffsetStore "
    "enableBuildConsumeQueueConcurrently enableCalcFilterBitMap enableCleanExpiredOffset "
    "enableCompaction enableConnectionMetrics enableConsumeQueueExt enableControllerInNamesrv "
    "enableCreateSysGroup enabledAppendPropCRC enableDetailStat enableFastChannelEventProcess "
    "enableLagAndDlqMetrics enableLiteEventMode enableLitePopLog enableLmq enableLmqQuota "
    "enableLmqStats enableLogConsumeQueueRepeatedlyBuildWhenRecover enableMessageStoreMetrics "
    "enableMixedMessageType enableMultiDispatch enableNetWorkFlowControl "
    "enableNotifyAfterPopOrderLockRelease enableNotifyBeforePopCalculateLag enablePopBatchAck "
    "enablePopBufferMerge enablePopLog enablePopMessageThreshold enablePopMetrics "
    "enablePropertyFilter enableReconnectForGoAway enableRegisterProducer enableRemoteEscape "
    "enableRemotingMetrics enableRequestMetrics enableRetryTopicV2 enableRocksDBLog "
    "enableRunningFlagsInFlush enableScheduleAsyncDeliver enableScheduleMessageStats "
    "enableShutdownGracefully enableSingleTopicRegister enableSkipLongAwaitingAck "
    "enableSlaveActingMaster enableSplitMetadata enableSplitRegistration enableStatsMetrics "
    "enableTopicList enableTransactionMetrics endTransactionPoolQueueCapacity "
    "endTransactionThreadPoolNums estimateAccumulation expectConsumerNumUseFilter "
    "fastFailIfNoBufferInStorePool fetchControllerAddrByDnsLookup fetchNamesrvAddrByAddressServer "
    "fetchNameSrvAddrByDnsLookup fetchNamesrvAddrInterval filterDataCleanTimeSpan "
    "filterServerNums filterSupportRetry flushCommitLogLeastPages flushCommitLogThoroughInterval "
    "flushCommitLogTimed flushConsumeQueueLeastPages flushConsumeQueueThoroughInterval "
    "flushConsumerOffsetHistoryInterval flushConsumerOffsetInterval flushDelayOffsetInterval "
    "flushIntervalConsumeQueue flushLeastPagesWhenWarmMapedFile forceRegister forceVerifyPropCRC "
    "forwardTimeout globalColdReadThreshold haFlowControlEnable haHousekeepingInterval "
    "haListenPort haMasterAddress haMaxGapNotInSync haSendHeartbeatInterval haSlaveFallbehindMax "
    "haTransferBatchSize heartbeatThreadPoolNums heartbeatThreadPoolQueueCapacity highSpeedMode "
    "indexFileReadEnable indexFileWriteEnable indexRocksDBEnable initAuthenticationUser "
    "initPopOffsetByCheckMsgInMem innerClientAuthenticationCredentials isBrokerContainer "
    "isInBrokerContainer isolateLogEnable isScanAvailableNameSrv "
    "iteratorWhenUseRocksdbConsumeQueue kvConfigPath liteEventCheckInterval "
    "liteEventFullDispatchDelayTime liteEventFullDispatchDelayTimeForWildcardGroup "
    "liteLagCountMetricsEnable liteLagLatencyCollectEnable liteLagLatencyMetricsEnable "
    "liteLagLatencyTopK litePullMessageEnable litePullMessageThreadPoolNums "
    "litePullThreadPoolQueueCapacity liteSubscriptionCheckInterval "
    "liteSubscriptionCheckTimeoutMills liteTtlCheckInterval loadBalancePollNameServerInterval "
    "loadBalanceProcessorThreadPoolNums loadBalanceThreadPoolQueueCapacity lockInStrictMode "
    "logicalDiskSpaceCleanForciblyThreshold logicQueueForceSwapMapInterval "
    "logicQueueSwapMapInterval logicQueueSwapMapReserveFileNum longPollingEnable "
    "mapedFileSizeCommitLog mapedFileSizeConsumeQueue mappedFileSizeConsumeQueue "
    "mappedFileSizeConsumeQueueExt mappedFileSizeTimerLog mappedFileSwapEnable "
    "mapperFileSizeBatchConsumeQueue maxAsyncPutMessageRequests maxBatchDeleteFilesNum "
    "maxChecksumRange maxClientEventCount maxConsumeQueueScan maxDelayTime "
    "maxErrorRateOfBloomFilter maxFilterMessageSize maxHashSlotNum maxHaTransferByteInSecond "
    "maxIndexNum maxLiteSubscriptionCount maxLmqConsumeQueueNum "
    "maxMessageFilterNumForNotification maxMsgsNumBatch maxOffsetMapSize maxPopPollingSize "
    "maxReconnectIntervalTimeSeconds maxRecoveryCommitlogFiles maxRocksDBIndexQueryDays "
    "maxSlaveResendLength maxStatsIdleTimeInMinutes maxTopicLength "
    "maxTransferBytesOnMessageInDisk maxTransferBytesOnMessageInMemory "
    "maxTransferCountOnMessageInDisk maxTransferCountOnMessageInMemory memTableFlushIntervalMs "
    "messageIndexEnable messageIndexSafe metricGrpcExporterIntervalInMills "
    "metricGrpcExporterTimeOutInMills metricLoggingExporterIntervalInMills "
    "metricsExportBatchMaxDataPoints metricsExporterType metricsGrpcExporterHeader "
    "metricsGrpcExporterTarget metricsInDelta metricsLabel metricsOtelCardinalityLimit "
    "metricsPromExporterHost metricsPromExporterPort migrateAuthFromV1Enabled minLiteTTl "
    "msgTraceTopicName needWaitForService notifyConsumerIdsChangedEnable notifyMinBrokerIdChanged "
    "offsetCheckInSlave orderMessageEnable osPageCacheBusyTimeOutMills "
    "persistConsumerOffsetIncrementally popCkMaxBufferSize popCkOffsetMaxQueueSize "
    "popCkStayBufferTime popCkStayBufferTimeOut popConsumerFSServiceInit "
    "popConsumerKVServiceEnable popConsumerKVServiceInit popConsumerKVServiceLog "
    "popFromRetryProbability popFromRetryProbabilityForPriority popInflightMessageThreshold "
    "popLongPollingForceNotifyInterval popPollingMapExpireTimeSeconds popPollingMapSize "
    "popPollingSize popResponseReturnActualRetryTopic popReviveConcurrency "
    "popReviveMaxAttemptTimes popReviveMaxReturnSizePerRead popReviveSkipIfGroupAbsent "
    "preferredLeaderId printChannelGroups printChannelGroupsMinNum priorityOrderAsc "
    "processReplyMessageThreadPoolNums productEnvName pullBatchMaxMessageCount "
    "pullMessageThreadPoolNums pullThreadPoolQueueCapacity putConsumeQueueDataByFileChannel "
    "putMessageFutureThreadPoolNums putMessageTimeout putMsgIndexHightWater "
    "putThreadPoolQueueCapacity queryMessageThreadPoolNums queryThreadPoolQueueCapacity "
    "readOnlyCommitLogStorePaths readUnCommitted realTimeNotifyConsumerChange "
    "realTimePersistRocksDBConfig recallMessageEnable recheckReputOffsetFromCq "
    "recoverConcurrently recoverThreadPoolNums redeleteHangedFileInterval regionId "
    "registerBrokerTimeoutMills registerNameServerPeriod rejectPullConsumerEnable "
    "rejectTransactionMessage replicasPerDiskPartition replyThreadPoolQueueCapacity "
    "retrieveMessageFromPopRetryTopicV1 returnOrderTopicConfigToBroker reviveAckWaitMs "
    "reviveInterval reviveMaxSlow reviveQueueNum reviveScanTime rocketmqHome "
    "rocksdbCompressionType rocksdbCQDoubleWriteEnable rocksdbFlushWalFrequency "
    "rocksdbWalFileRollingThreshold sampleCountThreshold sampleSteps scanNotActiveBrokerInterval "
    "scheduleAsyncDeliverMaxPendingLimit scheduleAsyncDeliverMaxResendNum2Blocked "
    "searchBcqByCacheEnable sendHeartbeatTimeoutMillis sendMessageThreadPoolNums "
    "sendThreadPoolQueueCapacity serverAsyncSemaphoreValue serverCallbackExecutorThreads "
    "serverChannelMaxIdleTimeSeconds serverLoadBalancerEnable serverNettyWorkerGroupEnable "
    "serverOnewaySemaphoreValue serverPooledByteBufAllocatorEnable serverSelectorThreads "
    "serverSocketBacklog serverSocketRcvBufSize serverSocketSndBufSize serverWorkerThreads "
    "sharedByteBufferNum shortPollingTimeMills shutdownWaitTimeSeconds skipPreOnline "
    "skipWhenCKRePutReachMaxTimes slaveTimeout socksProxyConfig "
    "spinLockCollisionRetreatOptimalDegree splitMetadataSize splitRegistrationSize "
    "startAcceptSendRequestTimeStamp statefulAuthenticationCacheExpiredSecond "
    "statefulAuthenticationCacheMaxNum statefulAuthorizationCacheExpiredSecond "
    "statefulAuthorizationCacheMaxNum statRocksDBCQIntervalSec storeCheckpoint "
    "storePathBrokerIdentity storePathConsumeQueue storePathConsumerQueue "
    "storePathDLedgerCommitLog storePathEpochFile storePathIndex storeReplyMessageEnable "
    "storeType subscriptionExpiredTimeout supportActingMaster syncBrokerMemberGroupPeriod "
    "syncBrokerMetadataPeriod syncControllerMetadataPeriod syncFlushTimeout syncFromLastFile "
    "syncMasterFlushOffsetWhenStartup timerCheckMetricsWhen timerColdDataCheckIntervalMs "
    "timerCongestNumEachSlot timerEnableCheckMetrics timerEnableDisruptor "
    "timerEnableRetryUntilSuccess timerFlushIntervalMs timerGetMessageThreadNum "
    "timerInterceptDelayLevel timerMaxDelaySec timerMetricSmallThreshold timerPrecisionMs "
    "timerProgressLogIntervalMs timerPutMessageThreadNum timerRecallToTimelineEnable "
    "timerRecallToTimeWheelEnable timerReputServiceCorePoolSize timerReputServiceMaxPoolSize "
    "timerReputServiceQueueCapacity timerRocksDBEnable timerRocksDBPrecisionMs "
    "timerRocksDBRollIntervalHours timerRocksDBRollMaxTps timerRocksDBRollRangeHours "
    "timerRocksDBStopScan timerRocksDBTimeExpiredMaxTps timerRollWindowSlot timerSkipUnknownError "
    "timerStopDequeue timerStopEnqueue timerWarmEnable timerWheelEnable timerWheelSnapshotFlush "
    "timerWheelSnapshotIntervalMs topicQueueLockNum totalReplicas traceOn "
    "transactionCheckRocksdbCoreThreads transactionCheckRocksdbMaxThreads "
    "transactionCheckRocksdbQueueCapacity transactionMetricFlushInterval "
    "transactionOpBatchInterval transactionOpMsgMaxSize transferMsgByHeap "
    "transientStorePoolEnable transientStorePoolSize transRocksDBEnable "
    "transWriteOriginTransHalfEnable travelCqFileNumWhenGetMessage unRegisterBrokerQueueCapacity "
    "updateNameServerAddrPeriod useABSLock useEpollNativeSelector useMessageFilterForNotification "
    "usePIDColdCtrStrategy userCacheExpiredSecond userCacheMaxNum userCacheRefreshSecond "
    "useReentrantLockWhenPutMessage useSeparateRetryQueue useSeparateStorePathForRocksdbCQ "
    "useServerSideResetOffset useSingleRocksDBForAllConfigs useStaticSubscription "
    "validateSystemTopicWhenUpdateTopic waitSecondsForService waitTimeMillsInAckQueue "
    "waitTimeMillsInAdminBrokerQueue waitTimeMillsInHeartbeatQueue waitTimeMillsInLitePullQueue "
    "waitTimeMillsInPullQueue waitTimeMillsInSendQueue waitTimeMillsInTransactionQueue "
    "wakeCommitWhenPutMessage wakeFlushWhenPutMessage warmMapedFileEnable "
    "writeBufferHighWaterMark writeBufferLowWaterMark writeWithoutMmap ";

bool isTrue(Text value, const Configuration& /*all*/) {
  return !value.empty() && parseBoolean(value);
}

bool isGiven(Text value, const Configuration& /*all*/) { return !value.empty(); }

bool electsNobody(Text value, const Configuration& all) {
  return isTrue(value, all) && all.options().etcd.endpoints.empty();
}

bool restrictsTheBroker(Text value, const Configuration& /*all*/) {
  constexpr std::int64_t kReadAndWrite = 6;
  return !value.empty() && (parseInteger(value, 0, 15) & kReadAndWrite) != kReadAndWrite;
}

bool wantsMoreCopies(Text value, const Configuration& all) {
  const ServerOptions& options = all.options();
  const bool waits =
      options.replication.role == ha::Role::kSyncMaster || !options.etcd.endpoints.empty();
  return waits && !value.empty() && !all.isOn("enableAutoInSyncReplicas") &&
         parseInteger(value, INT32_MIN, INT32_MAX) > options.replication.minInSync.value_or(2);
}

/// Whoever moves the data directory on the command line means to move all of it.
bool isOutsideTheDataDirectory(Text value, const Configuration& all) {
  if (value.empty() || all.isFromCommandLine("storePathRootDir")) return false;
  const std::filesystem::path way =
      std::filesystem::absolute(value).lexically_normal().lexically_relative(
          std::filesystem::absolute(all.options().broker.dataDirectory).lexically_normal());
  return value.find(',') != Text::npos || way.empty() || *way.begin() == "..";
}

constexpr Text kUseAcl = "Set `aclEnable=true`, and list the accounts in `aclFile`";
constexpr Text kUseEtcd = "Set `etcdEndpoints`, through which replicas elect their master";

constexpr std::array<RiskyKey, 13> kRiskyKeys = {{
    {"authenticationEnabled", "it is true", isTrue, kUseAcl, true},
    {"authorizationEnabled", "it is true", isTrue, kUseAcl, true},
    {"enableACL", "it is true", isTrue, kUseAcl, true},
    {"useTLS", "it is true", isTrue, "Set `tlsBetweenServers=true`", true},
    {"tlsCertPath", "it is set", isGiven, "Set `tlsCertificateFile`", true},
    {"tlsKeyPath", "it is set", isGiven, "Set `tlsKeyFile`", true},
    {"tls.*", "it is set", isGiven,
     "Set `tlsMode`, `tlsCertificateFile`, `tlsKeyFile`, `tlsCaFile` and `tlsClientAuth`", true},
    {"enableDLegerCommitLog", "it is true without `etcdEndpoints`", electsNobody, kUseEtcd},
    {"enableControllerMode", "it is true without `etcdEndpoints`", electsNobody, kUseEtcd},
    {"inSyncReplicas", "it asks for more copies than `minInSyncReplicas`", wantsMoreCopies,
     "Set `minInSyncReplicas` to it"},
    {"brokerPermission", "it forbids reading or writing", restrictsTheBroker,
     "Take the rights away in `aclFile`"},
    {"storePathCommitLog", "it is outside `storePathRootDir`", isOutsideTheDataDirectory,
     "Set `storePathRootDir` or `--data` to the disk that is meant for the log"},
    {"messageStorePlugIn", "it is set", isGiven,
     "No other storage gets a copy: set `fileReservedTime` to as long as messages are needed"},
}};

constexpr std::array<ReplacedKey, 3> kReplacedKeys = {{
    {"listenPort", "--listen"},
    {"bindAddress", "--listen"},
    {"diskSpaceWarningLevelRatio", "diskReservedBytes"},
}};

}  // namespace

std::span<const RiskyKey> riskyKeys() { return kRiskyKeys; }
std::span<const ReplacedKey> replacedKeys() { return kReplacedKeys; }

const std::vector<std::string>& ignoredKeys() {
  static const std::vector<std::string> kKeys =
      absl::StrSplit(kIgnoredKeys, ' ', absl::SkipEmpty());
  return kKeys;
}

const RiskyKey* findRiskyKey(Text name) {
  const auto* const key =
      std::ranges::find(kRiskyKeys, name.starts_with("tls.") ? "tls.*" : name, &RiskyKey::name);
  return key == kRiskyKeys.end() ? nullptr : key;
}

}  // namespace gantry::config
