#pragma once

#include <prometheus/metric_family.h>

#include <string>
#include <vector>

#include "server/broker/meters.h"

namespace gantry::metrics {

/// The answer to one scrape. Each name may be added once.
class Page {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  /// One metric and its series. Valid until the page's next family is added.
  class Family {
   public:
    explicit Family(prometheus::MetricFamily& family) : family_(family) {}

    template <typename Number>
    void add(Number value, Labels labels = {}) {
      prometheus::ClientMetric& series = family_.metric.emplace_back();
      series.label = std::move(labels);
      series.counter.value = series.gauge.value = static_cast<double>(value);
    }

   private:
    prometheus::MetricFamily& family_;
  };

  Family counter(std::string name, std::string help);
  Family gauge(std::string name, std::string help);
  /// In seconds.
  void histogram(std::string name, std::string help, const broker::Durations& durations);

  /// In Prometheus's text format.
  [[nodiscard]] std::string text() const;

 private:
  prometheus::MetricFamily& add(prometheus::MetricType type, std::string name, std::string help);

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace gantry::metrics
