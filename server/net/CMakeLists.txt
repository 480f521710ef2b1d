gantry_library(gantry_net gantry_base gantry_text OpenSSL::Crypto)
