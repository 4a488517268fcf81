// The compiled part of fmt, made from its headers. With FMT_HEADER_ONLY, each of our files would compile it
// again, which takes longer than all the rest of the build.
#ifdef ONEKERNEL_COMPILES_FMT
#include <fmt/format-inl.h>

static_assert(FMT_VERSION / 100 == 1202,
              "check that these are still all the templates that format.h leaves out");

FMT_BEGIN_NAMESPACE

template std::locale locale_ref::get<std::locale>() const;

namespace detail {
template char decimal_point_impl<char>(locale_ref);
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template dragonbox::decimal_fp<float> dragonbox::to_decimal<float>(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal<double>(double) noexcept;
}  // namespace detail

FMT_END_NAMESPACE
#endif
