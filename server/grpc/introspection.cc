#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <span>

#include "gantry/v1/auth.grpc.pb.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "grpc/reflection/v1/reflection.grpc.pb.h"
#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/grpc/protocol.h"
#include "wire/proof.h"

// gRPC's own health and reflection services bring threads that compete with the event loop for the
// sockets, which costs every other call a hop. These run on the loop, so a health check also shows
// that its thread responds.
namespace gantry::rpc {
namespace {

namespace health = grpc::health::v1;
namespace reflection = grpc::reflection::v1;
using google::protobuf::FileDescriptor;

void addWithImports(const FileDescriptor* file, reflection::FileDescriptorResponse& response) {
  std::vector files = {file};
  for (std::size_t next = 0; next < files.size(); ++next) {
    google::protobuf::FileDescriptorProto proto;
    files[next]->CopyTo(&proto);
    files[next]->CopyJsonNameTo(&proto);
    response.add_file_descriptor_proto(proto.SerializeAsString());
    for (int i = 0; i < files[next]->dependency_count(); ++i) {
      const FileDescriptor* import = files[next]->dependency(i);
      if (std::ranges::find(files, import) == files.end()) files.push_back(import);
    }
  }
}

class Reflection final : public StreamHandler<reflection::ServerReflectionRequest> {
 public:
  using Request = reflection::ServerReflectionRequest;
  using Response = reflection::ServerReflectionResponse;

  Reflection(std::span<const std::string> services, std::shared_ptr<StreamWriter<Response>> peer)
      : services_(services), peer_(std::move(peer)) {}

  void read(const Request& request) override {
    Response response;
    response.set_valid_host(request.host());
    *response.mutable_original_request() = request;
    if (!answer(request, response)) {
      response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
      response.mutable_error_response()->set_error_message("the schema has no such thing");
    }
    peer_->write(std::move(response));
  }
  void drained() override { peer_->close(); }

 private:
  bool answer(const Request& request, Response& response) const {
    const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
    const FileDescriptor* file = nullptr;
    switch (request.message_request_case()) {
      case Request::kListServices:
        for (const std::string& name : services_) {
          response.mutable_list_services_response()->add_service()->set_name(name);
        }
        return true;
      case Request::kAllExtensionNumbersOfType:  // The schema has no extensions.
        response.mutable_all_extension_numbers_response()->set_base_type_name(
            request.all_extension_numbers_of_type());
        return pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr;
      case Request::kFileByFilename: file = pool.FindFileByName(request.file_by_filename()); break;
      case Request::kFileContainingSymbol:
        // The pool finds a method only in a file that it has loaded.
        for (const std::string& name : services_) pool.FindServiceByName(name);
        file = pool.FindFileContainingSymbol(request.file_containing_symbol());
        break;
      default: break;
    }
    if (file != nullptr) addWithImports(file, *response.mutable_file_descriptor_response());
    return file != nullptr;
  }

  std::span<const std::string> services_;
  std::shared_ptr<StreamWriter<Response>> peer_;
};

const std::vector<MethodRule>& introspectionRules() {
  using enum access::Rule::Entry;
  static const std::vector<MethodRule> kRules = {
      {{"/grpc.health.v1.Health/Check", kProbe}, &typeid(health::HealthCheckRequest)},
      {{"/grpc.health.v1.Health/Watch", kAnyone}, &typeid(health::HealthCheckRequest)},
      {{"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", kAnyone},
       &typeid(reflection::ServerReflectionRequest)},
      {{"/gantry.v1.AuthService/Challenge", kProbe}, &typeid(v1::ChallengeRequest)}};
  return kRules;
}

class Introspection final : public Protocol {
 public:
  explicit Introspection(std::vector<std::string> services) : services_(std::move(services)) {}

  std::vector<std::string> registerWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(&health_).RegisterService(&reflection_).RegisterService(&alpha_);
    builder.RegisterService(&auth_);
    // Reflection is listed under its current name only.
    std::vector<std::string> own = {health::Health::service_full_name(),
                                    Current::service_full_name(),
                                    v1::AuthService::service_full_name()};
    services_.insert(services_.end(), own.begin(), own.end());
    std::ranges::sort(services_);
    return own;
  }

  void serve(GrpcLoop& loop) override {
    using Health = StreamedService<health::Health>;
    rpc::serve(loop, health_, &Health::Check, "Check", [this](const auto& call) {
      const health::HealthCheckResponse response = check(call->request);
      if (response.status() == health::HealthCheckResponse::SERVING) return call->respond(response);
      call->fail({grpc::StatusCode::NOT_FOUND, "this server has no such service"});
    });
    rpc::serve(loop, health_, &Health::Watch, "Watch",
               [this](const auto& call) { call->respondAndStayOpen(check(call->request)); });

    rpc::serve(loop, auth_, &v1::AuthService::Service::Challenge, "Challenge",
               [&loop](const auto& call) {
                 v1::ChallengeResponse response;
                 if (access::Guard* guard = loop.access().authenticator.guard()) {
                   response.set_challenge(guard->challenge());
                   call->addTrailer(wire::kRelayedProofsTrailer);
                 }
                 call->respond(response);
               });
    const auto reflect = [this](const auto& call) {
      return std::make_unique<Reflection>(services_, call);
    };
    rpc::serve(loop, reflection_, &Current::Service::ServerReflectionInfo, "ServerReflectionInfo",
               reflect);
    rpc::serve(loop, alpha_, &Alpha::Service::ServerReflectionInfo, "ServerReflectionInfo",
               reflect);
  }

 private:
  using Current = reflection::ServerReflection;
  using Alpha = grpc::reflection::v1alpha::ServerReflection;

  [[nodiscard]] health::HealthCheckResponse check(const health::HealthCheckRequest& request) const {
    const bool known =
        request.service().empty() || std::ranges::binary_search(services_, request.service());
    health::HealthCheckResponse response;
    response.set_status(known ? health::HealthCheckResponse::SERVING
                              : health::HealthCheckResponse::SERVICE_UNKNOWN);
    return response;
  }

  std::vector<std::string> services_;
  StreamedService<health::Health> health_{introspectionRules()};
  StreamedService<Current> reflection_{introspectionRules()};
  StreamedService<Alpha, Current> alpha_{introspectionRules()};
  StreamedService<v1::AuthService> auth_{introspectionRules()};
};

}  // namespace

std::unique_ptr<Protocol> makeIntrospection(std::vector<std::string> services) {
  return std::make_unique<Introspection>(std::move(services));
}

}  // namespace gantry::rpc
