#pragma once

#include <cstddef>
#include <optional>

#include "server/filter/sql_tree.h"
#include "wire/message_view.h"

namespace gantry::filter {

/// As Filter::advance(). It allocates only to pause. `condition` comes from parseSql(), and
/// `message` has passed checkMessage().
std::optional<sql::Truth> evaluateSql(const sql::Node& condition, const wire::MessageView& message,
                                      Bookmark& bookmark, std::size_t& effort);

}  // namespace gantry::filter
