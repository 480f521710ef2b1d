gantry_protos(gantry_record ROOT ${PROJECT_SOURCE_DIR} FILES server/broker/record.proto
  LINK gantry_proto gantry_replication_proto)
gantry_library(gantry_broker gantry_record gantry_store gantry_filter gantry_base gantry_model
  absl::flat_hash_map absl::flat_hash_set absl::node_hash_map PkgConfig::xxhash
  OpenSSL::Crypto)
