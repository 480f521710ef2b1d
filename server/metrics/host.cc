#include <gantry/version.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <fstream>
#include <memory>

#include "server/metrics/families.h"

namespace gantry::metrics {
namespace {

const auto kProcessStart = std::chrono::system_clock::now();

}  // namespace

void addDisk(Page& page, const broker::MetricsSnapshot::Figures& figures,
             const std::filesystem::path& data) {
  page.histogram("gantry_disk_sync_duration_seconds", "Syncs of the commit log",
                 figures.totals.diskSync);
  page.counter("gantry_view_rebuilds_total", "Times that damaged views were rebuilt from the log")
      .add(figures.totals.viewRebuilds);
  page.gauge("gantry_log_bytes", "Length of the commit log that is kept").add(figures.logBytes);
  page.gauge("gantry_uncommitted_bytes", "Log that waits for the disk or for replicas")
      .add(figures.uncommittedBytes);
  page.gauge("gantry_disk_full", "Whether a send of the largest size would be refused for space")
      .add(figures.diskFull);
  page.gauge("gantry_disk_shortage", "How much work a full disk has stopped, from 0 to 7")
      .add(figures.diskShortage);
  std::error_code failure;
  const std::filesystem::space_info space = std::filesystem::space(data, failure);
  if (failure) return;
  page.gauge("gantry_disk_free_bytes", "Free space for the data directory").add(space.available);
  page.gauge("gantry_disk_size_bytes", "Size of its file system").add(space.capacity);
}

void addPort(Page& page, const PortFigures& port) {
  page.gauge("gantry_open_calls", "Streams and unanswered calls, which maxStreams limits")
      .add(port.calls);
  page.gauge("gantry_in_flight_bytes", "Requests and responses that maxBytesInFlight limits")
      .add(port.bytesInFlight);
  page.counter("gantry_evicted_calls_total", "Calls ended because their client did not read")
      .add(port.evictions);
  page.counter("gantry_denials_total", "Requests that the ACL denied").add(port.denials);
  page.counter("gantry_refused_connections_total", "Connections that the port turned away")
      .add(port.refusedConnections);
}

void addCertificate(Page& page, const std::filesystem::path& file) {
  if (file.empty()) return;
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(BIO_new_file(file.c_str(), "r"), BIO_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(
      text ? PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr) : nullptr, X509_free);
  std::tm expiry{};
  if (!certificate || ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &expiry) != 1) {
    return ERR_clear_error();  // This thread may go on to serve TLS.
  }
  page.gauge("gantry_certificate_expiry_time_seconds", "When tlsCertificateFile expires")
      .add(timegm(&expiry));
}

void addProcess(Page& page) {
  page.gauge("gantry_build_info", "The program's version").add(1, {{"version", GANTRY_VERSION}});
  page.gauge("process_start_time_seconds", "When the process started")
      .add(std::chrono::system_clock::to_time_t(kProcessStart));
  page.counter("process_cpu_seconds_total", "User and system processor time")
      .add(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  std::int64_t virtualPages = 0;
  std::int64_t residentPages = 0;
  if (std::ifstream("/proc/self/statm") >> virtualPages >> residentPages) {
    page.gauge("process_resident_memory_bytes", "Resident memory")
        .add(residentPages * getpagesize());
  }
  std::error_code failure;
  const std::filesystem::directory_iterator descriptors("/proc/self/fd", failure);
  if (!failure) {
    page.gauge("process_open_fds", "Open file descriptors").add(std::distance(descriptors, {}));
  }
  page.gauge("process_max_fds", "The limit on them").add(sysconf(_SC_OPEN_MAX));
}

}  // namespace gantry::metrics
