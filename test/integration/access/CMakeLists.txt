gantry_test(access_test integration gantry_test_clients gantry_access gantry_registry_proto
  gantry_replication_proto gantry_foreign_proto gRPC::grpc++ ZLIB::ZLIB)
