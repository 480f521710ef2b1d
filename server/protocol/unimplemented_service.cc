#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include <utility>

#include "server/grpc/grpc_loop.h"
#include "server/protocol/protocols.h"

namespace gantry::rpc {
namespace {

class UnimplementedService final : public Protocol {
 public:
  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterAsyncGenericService(&service_);
    return {};
  }
  void serve(GrpcLoop& loop) override {
    const auto call = std::make_shared<StrayCall>(*this, loop);
    call->self = call;
    ++loop.openCalls;
    service_.RequestCall(&call->context, &call->stream, loop.queue(), loop.queue(),
                         static_cast<Completion*>(call.get()));
  }

 private:
  struct StrayCall final : Completion {
    StrayCall(UnimplementedService& owner, GrpcLoop& on) : service(owner), loop(on) {}

    void complete(bool ok) override {
      if (ok && !std::exchange(answered, true)) {
        if (!loop.stopping) service.serve(loop);
        return stream.Finish({grpc::StatusCode::UNIMPLEMENTED,
                              "this is a name server. Make the call to a broker, whose address "
                              "RouteService.GetRoute gives"},
                             static_cast<Completion*>(this));
      }
      --loop.openCalls;
      self.reset();
    }

    UnimplementedService& service;
    GrpcLoop& loop;
    std::shared_ptr<StrayCall> self;
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    bool answered = false;
  };

  grpc::AsyncGenericService service_;
};

}  // namespace

std::unique_ptr<Protocol> makeUnimplementedService() {
  return std::make_unique<UnimplementedService>();
}

}  // namespace gantry::rpc
