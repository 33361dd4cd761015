//! The session store that several hosts share.
