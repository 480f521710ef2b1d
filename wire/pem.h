#pragma once

#include <gantry/result.h>

#include <filesystem>
#include <string>

/// The files of TLS, checked as gRPC will use them: it only logs what is wrong with one.
namespace gantry::wire {

/// What one end of a connection presents, in PEM.
struct Certificate {
  std::string chain;
  std::string key;

  bool operator==(const Certificate&) const = default;
};

/// Fails unless both files can be read, are whole and strong enough, and belong together.
Result<Certificate> loadCertificate(const std::filesystem::path& chainFile,
                                    const std::filesystem::path& keyFile);

/// Fails unless the file holds one or more certificates, all whole.
Result<std::string> loadAuthorities(const std::filesystem::path& file);

/// `certificate` must come from loadCertificate().
bool hasExpired(const Certificate& certificate);

}  // namespace gantry::wire
