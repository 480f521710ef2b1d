gantry_test(door_test unit gantry_acl)
target_sources(door_test PRIVATE ${PROJECT_SOURCE_DIR}/server/broker/clock.cc
  ${PROJECT_SOURCE_DIR}/server/rpc/door/budget.cc
  ${PROJECT_SOURCE_DIR}/server/rpc/port/proxy_header.cc)
