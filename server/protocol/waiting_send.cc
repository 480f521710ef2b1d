#include "server/protocol/waiting_send.h"

#include <utility>

namespace gantry::rpc {
namespace {

void pursueSend(broker::Broker& broker, const Offload& offload,
                const std::shared_ptr<WaitingSend>& send) {
  if (send->gzipSizes.needsMeasuring()) {
    return offload(
        [send, limit = broker.options().maxBodyBytes] {
          send->gzipSizes.measure(*send->request, limit);
        },
        [&broker, &offload, send] { pursueSend(broker, offload, send); });
  }
  broker.whenReadyForSends([&broker, &offload, send] {
    if (send->gone()) return;
    if (!broker.trySend(*send->request, send->reply, send->actor, send->gzipSizes)) {
      pursueSend(broker, offload, send);
    } else if (send->sent) {
      send->sent();
    }
  });
}

}  // namespace

void sendWhenReady(broker::Broker& broker, const Offload& offload, WaitingSend send) {
  pursueSend(broker, offload, std::make_shared<WaitingSend>(std::move(send)));
}

}  // namespace gantry::rpc
