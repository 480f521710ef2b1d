gantry_test(access_test integration gantry_test_clients gantry_acl gantry_registry_proto
  gantry_replication_proto gantry_foreign_proto gRPC::grpc++ ZLIB::ZLIB)
target_sources(access_test PRIVATE ${PROJECT_SOURCE_DIR}/server/broker/clock.cc)
