# Prints what was chosen and why. As a subproject it shows only with --log-level=VERBOSE.

block()
    set(level VERBOSE)
    if(PROJECT_IS_TOP_LEVEL)
        set(level STATUS)
    endif()
    message(
        ${level}
        "XSigma ${PROJECT_VERSION}, ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
    )
    message(${level} "  Kineto    ${XSIGMA_HAS_KINETO} (${xsigma_kineto_origin})")
    if(XSIGMA_HAS_KINETO)
        message(${level} "  Back end  ${XSIGMA_BACKEND} (${XSIGMA_BACKEND_REASON})")
    endif()
    message(${level} "  ITT       ${XSIGMA_HAS_ITTAPI} (${xsigma_ittapi_origin})")
endblock()
