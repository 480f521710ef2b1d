gantry_library(gantry_protocols gantry_peers gantry_registry_grpc gantry_replication_grpc
  OpenSSL::Crypto ZLIB::ZLIB)
# These spend their time in gRPC's templates, and would make the longest steps of a build.
set_source_files_properties(gantry/broker_services.cc rocketmq/service.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
