find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
set(ONEKERNEL_DEPENDENCIES fmt::fmt nlohmann_json::nlohmann_json)
