gantry_test(acl_file_test unit gantry_access)
