<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="6" failures="2" errors="0" skipped="2" time="0.018" name="linux"><testsuite tests="6" failures="2" errors="0" skipped="2" time="0.018" name="pytest"><testcase classname="test_model" name="test_passes" file="test_model.py" time="0.001" />
<testcase classname="test_model" name="test_skipped" file="test_model.py" time="0.001"><skipped type="pytest.skip" message="no GPU" /></testcase>
<testcase classname="test_model" name="test_expected" file="test_model.py" time="0.001"><skipped type="pytest.xfail" message="known" /></testcase>
<testcase classname="test_model" name="test_broken" file="test_model.py" time="0.006"><properties><property name="tries" value="failed failed failed" /></properties><failure message="KeyError: 'scale'" type="failed">&gt;   def test_broken(): raise KeyError("scale")
                       ^^^^^^^^^^^^^^^^^^^^^^^
E   KeyError: 'scale'

test_model.py:6: KeyError</failure><rerunFailure message="KeyError: 'scale'" type="failed" time="0.001"><stackTrace>&gt;   def test_broken(): raise KeyError("scale")
                       ^^^^^^^^^^^^^^^^^^^^^^^
E   KeyError: 'scale'

test_model.py:6: KeyError</stackTrace></rerunFailure><rerunFailure message="KeyError: 'scale'" type="failed" time="0.001"><stackTrace>&gt;   def test_broken(): raise KeyError("scale")
                       ^^^^^^^^^^^^^^^^^^^^^^^
E   KeyError: 'scale'

test_model.py:6: KeyError</stackTrace></rerunFailure></testcase>
<testcase classname="test_model" name="test_number" file="test_model.py" time="0.005"><properties><property name="tries" value="failed failed failed" /></properties><failure message="AssertionError: assert 19.9 &gt;= 20" type="failed">def test_number():
        sqnr = 19.9
&gt;       assert sqnr &gt;= 20
E       assert 19.9 &gt;= 20

test_model.py:9: AssertionError</failure><rerunFailure message="AssertionError: assert 19.9 &gt;= 20" type="failed" time="0.004"><stackTrace>def test_number():
        sqnr = 19.9
&gt;       assert sqnr &gt;= 20
E       assert 19.9 &gt;= 20

test_model.py:9: AssertionError</stackTrace></rerunFailure><rerunFailure message="AssertionError: assert 19.9 &gt;= 20" type="failed" time="0.001"><stackTrace>def test_number():
        sqnr = 19.9
&gt;       assert sqnr &gt;= 20
E       assert 19.9 &gt;= 20

test_model.py:9: AssertionError</stackTrace></rerunFailure></testcase>
<testcase classname="test_model" name="test_flaky" file="test_model.py" time="0.004"><properties><property name="tries" value="failed passed" /></properties><flakyFailure message="ConnectionError: reset" type="failed" time="0.004"><stackTrace>def test_flaky():
        if not os.path.exists("../seen"):
            open("../seen", "w").close()
&gt;           raise ConnectionError("reset")
E           ConnectionError: reset

test_model.py:13: ConnectionError</stackTrace></flakyFailure></testcase>
</testsuite></testsuites>
